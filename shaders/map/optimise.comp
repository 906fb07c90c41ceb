// OPT_STEP_ADAMW, or without moments OPT_STEP_SGD, on contiguous tensors.
#include "lib/kernel.glsl"

ARGUMENTS(
    Address weights;
    Address gradients;
    Address first_moments;
    Address second_moments;
    Address settings;
    uint count;
)

float setting(uint n) { return F32(args.settings + 4 * n).v; }

// Moves a running mean towards `value`, and returns it.
float update_moment(Address moments, float value, float kept) {
    F32 moment = F32(advance(moments, GLOBAL_THREAD, 4));
    return moment.v = mix(value, moment.v, kept);
}

void main() {
    if (GLOBAL_THREAD >= args.count) return;
    bool adam = args.first_moments != 0;
    float step = F32(advance(args.gradients, GLOBAL_THREAD, 4)).v, rate = setting(0), decay = setting(adam ? 4 : 1);
    if (adam) {
        float mean = update_moment(args.first_moments, step, setting(1)) * setting(5);
        float mean_square = update_moment(args.second_moments, step * step, setting(2)) * setting(6);
        step = mean / (sqrt(mean_square) + setting(3));
    }
    F32 weight = F32(advance(args.weights, GLOBAL_THREAD, 4));
    weight.v = weight.v * (1 - rate * decay) - rate * step;
}
