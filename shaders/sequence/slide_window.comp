// SSM_CONV. The input is dense along time and the result along channels, so tiles turn in shared memory.
#include "lib/kernel.glsl"
#include "lib/activation.glsl"
#include "lib/divisor.glsl"

layout(constant_id = 2) const uint TAPS = 4;
layout(constant_id = 3) const bool BIASED = false;
layout(constant_id = 4) const uint FUNCTION = NO_FUNCTION;
// A tile's tokens. A single one has nothing to turn.
layout(constant_id = 5) const uint TIMES = 32;
layout(constant_id = 6) const uint CHANNELS = 32;
// Whether a single token's last tap comes from `newest`.
layout(constant_id = 7) const bool NEWEST_APART = false;
layout(constant_id = 8) const bool NEWEST_HANDED_OVER = false;
layout(constant_id = 9) const bool DST_HANDED_OVER = false;
// Whether a channel's weights can be read four at a time, and whether a single token's taps can.
layout(constant_id = 10) const bool WEIGHTS_IN_QUADS = false;
layout(constant_id = 11) const bool SRC_IN_QUADS = false;

// With the strides of the source and of `dst` in their own orders, and those of `newest` by channel and sequence.
ARGUMENTS(
    Address src;
    Address weights;
    Divisor channel_tiles;
    uint channels;
    uint tokens;
    uvec3 src_stride;
    uvec2 weight_stride;
    uint bias_stride;
    Address bias;
    Address dst;
    uvec3 dst_stride;
    Divisor time_tiles;
    Address newest;
    uvec2 newest_stride;
)

#include "lib/handover.glsl"

const uint SPAN = TIMES + TAPS - 1, STEPS = CHANNELS * TIMES / THREADS;
const bool TURNS = TIMES > 1;

shared float tile[TURNS ? CHANNELS : 1][SPAN | 1];

// The tile's first channel and token, and its sequence.
uvec3 corner;

// The compiler merges the loads of one quad.
float from_quad(Address row, uint n) {
    vec4 quad = F32x4(row + n / 4 * 16).v;
    return quad[n % 4];
}

// Places past the ends repeat the last.
float load_source(uint channel, uint time) {
    uvec3 at = uvec3(time, min(corner.x + channel, args.channels - 1), corner.z);
    if (TURNS) at.x = min(corner.y + time, args.tokens + TAPS - 2);
    if (NEWEST_APART && time == TAPS - 1) {
        return await_float(NEWEST_HANDED_OVER, advance(args.newest, uvec3(at.yz, 0), uvec3(args.newest_stride, 0)));
    }
    if (SRC_IN_QUADS) return from_quad(advance(args.src, uvec3(0, at.yz), args.src_stride), time);
    return F32(advance(args.src, at, args.src_stride)).v;
}

float load_weight(uint channel, uint tap) {
    Address row = advance(args.weights, channel, args.weight_stride.y);
    return WEIGHTS_IN_QUADS ? from_quad(row, tap) : F32(advance(row, tap, args.weight_stride.x)).v;
}

void main() {
    corner.z = GROUP;
    corner.x = CHANNELS * peel(corner.z, args.channel_tiles);
    corner.y = TURNS ? TIMES * peel(corner.z, args.time_tiles) : 0;
    uint own = THREAD % CHANNELS, channel = min(corner.x + own, args.channels - 1);
    float weights[TAPS];
    float bias = BIASED ? F32(advance(args.bias, channel, args.bias_stride)).v : 0;
    [[unroll]] for (uint tap = 0; tap < TAPS; tap++) weights[tap] = load_weight(channel, tap);
    if (TURNS) {
        [[unroll]] for (uint first = 0; first < CHANNELS * SPAN; first += THREADS) {
            uvec2 place = uvec2((first + THREAD) / SPAN, (first + THREAD) % SPAN);
            float value = load_source(place.x, place.y);
            if (place.x < CHANNELS) tile[place.x][place.y] = value;
        }
        barrier();
    }
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        uint time = THREAD / CHANNELS * STEPS + step;
        float sum = bias;
        [[unroll]] for (uint tap = 0; tap < TAPS; tap++) {
            sum += (TURNS ? tile[own][time + tap] : load_source(own, tap)) * weights[tap];
        }
        if (FUNCTION != NO_FUNCTION) sum = activate(FUNCTION, sum);
        uvec3 index = corner + uvec3(own, time, 0);
        if (index.x >= args.channels || (TURNS && index.y >= args.tokens)) continue;
        publish(DST_HANDED_OVER, advance(args.dst, index, args.dst_stride), sum);
    }
}
