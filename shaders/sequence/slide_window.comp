// SSM_CONV. The input is dense along time and the result along channels, so tiles turn in shared memory.
#include "lib/kernel.glsl"
#include "lib/activation.glsl"

layout(constant_id = 2) const uint TAPS = 4;
layout(constant_id = 3) const bool BIASED = false;
layout(constant_id = 4) const uint FUNCTION = NO_FUNCTION;

ARGUMENTS(
    Tensor src;
    Tensor weights;
    Tensor bias;
    Tensor dst;
)

const uint SIDE = 32, LINES = THREADS / SIDE, SPAN = SIDE + TAPS - 1, STEPS = SIDE / LINES;

shared float tile[SIDE][SPAN | 1];

void main() {
    uvec3 shape = args.dst.shape.xyz;
    uvec3 corner = unflatten(GROUP, uvec3(ceil_div(shape.x, SIDE), ceil_div(shape.y, SIDE), shape.z));
    corner.xy *= SIDE;
    uint channel = corner.x + THREAD % SIDE;
    float weights[TAPS];
    float bias = BIASED ? F32(advance(args.bias.at, min(channel, shape.x - 1), args.bias.stride.x)).v : 0;
    [[unroll]] for (uint tap = 0; tap < TAPS; tap++) {
        weights[tap] = F32(element_address(args.weights, uvec4(tap, min(channel, shape.x - 1), 0, 0))).v;
    }
    [[unroll]] for (uint first = 0; first < SIDE * SPAN; first += THREADS) {
        uvec2 place = uvec2((first + THREAD) % SPAN, (first + THREAD) / SPAN);
        uvec2 at = min(corner.yx + place, args.src.shape.xy - 1);
        float value = F32(element_address(args.src, uvec4(at, corner.z, 0))).v;
        if (place.y < SIDE) tile[place.y][place.x] = value;
    }
    barrier();
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        uint time = THREAD / SIDE * STEPS + step;
        float sum = bias;
        [[unroll]] for (uint tap = 0; tap < TAPS; tap++) sum += tile[THREAD % SIDE][time + tap] * weights[tap];
        if (FUNCTION != NO_FUNCTION) sum = activate(FUNCTION, sum);
        uvec4 index = uvec4(channel, corner.y + time, corner.z, 0);
        if (all(lessThan(index.xy, shape.xy))) F32(element_address(args.dst, index)).v = sum;
    }
}
