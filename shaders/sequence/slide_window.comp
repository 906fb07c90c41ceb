// SSM_CONV. The input is dense along time and the result along channels, so tiles turn in shared memory.
#include "lib/kernel.glsl"

layout(constant_id = 2) const uint TAPS = 4;

ARGUMENTS(
    Tensor src;
    Tensor weights;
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
        float sum = 0;
        [[unroll]] for (uint tap = 0; tap < TAPS; tap++) sum += tile[THREAD % SIDE][time + tap] * weights[tap];
        uvec4 index = uvec4(channel, corner.y + time, corner.z, 0);
        if (all(lessThan(index.xy, shape.xy))) F32(element_address(args.dst, index)).v = sum;
    }
}
