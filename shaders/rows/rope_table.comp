// The scaled cosine and sine of every turning pair of every token. All layers of a graph share the result.
#include "lib/kernel.glsl"

// As `graph::RopeMode`.
const uint SECTIONS = 2, INTERLEAVED_SECTIONS = 3, VISION = 4;

ARGUMENTS(
    Address positions;
    Address divisors;
    uvec4 sections;
    uint mode;
    uint tokens;
    uint pairs;
    int first_position;
    // The base-2 logarithm of the ratio between neighbouring frequencies, as the sum of two floats.
    vec2 log_ratio;
    float frequency_scale;
    float extrapolation;
    vec2 ramp;
    vec2 magnitude;
    Address table;
)

// Which of a token's four positions a pair follows, and which frequency it has.
uvec2 axis_and_frequency(uint pair) {
    if (args.mode < SECTIONS) return uvec2(0, pair);
    uvec4 sizes = args.sections, starts = uvec4(0, sizes.x, sizes.x + sizes.y, sizes.x + sizes.y + sizes.z);
    uint place = pair % (starts.w + sizes.w);
    if (args.mode == INTERLEAVED_SECTIONS) return uvec2(place < 3 * sizes[place % 3] ? place % 3 : 3, pair);
    uint axis = uint(place >= starts.y) + uint(place >= starts.z) + uint(place >= starts.w);
    return uvec2(axis, args.mode == VISION ? place - starts[axis] : pair);
}

// Drivers promise little of sin and cos outside one turn. 2 pi is in parts, to keep the bits that cancel.
float within_one_turn(float angle) {
    float turns = round(angle * 0.15915494);
    precise float rest = fma(turns, -1.9353072e-3, fma(turns, -0.03125, fma(turns, -6.25, angle)));
    return rest;
}

void main() {
    uint token = GLOBAL_THREAD / args.pairs, pair = GLOBAL_THREAD % args.pairs;
    if (token >= args.tokens) return;
    uvec2 choice = axis_and_frequency(pair);
    int position = args.first_position + int(token);
    if (args.positions != 0) position = I32(advance(args.positions, choice.x * args.tokens + token, 4)).v;

    precise float frequency = exp2(choice.y * args.log_ratio.x) * exp2(choice.y * args.log_ratio.y);
    float angle = position * frequency;
    if (args.divisors != 0) angle /= F32(advance(args.divisors, pair, 4)).v;
    float ramp = 1 - clamp((pair - args.ramp.x) / max(args.ramp.y - args.ramp.x, 0.001), 0, 1);
    angle = within_one_turn(angle * mix(args.frequency_scale, 1, ramp * args.extrapolation));
    F32x2(advance(args.table, GLOBAL_THREAD, 8)).v = vec2(cos(angle), sin(angle)) * args.magnitude;
}
