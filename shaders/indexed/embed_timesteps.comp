// TIMESTEP_EMBEDDING: cosines, then sines, of a geometric series of multiples of each timestep.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS uint frequencies; float exponent_step;
#include "indexed/each.glsl"

float value_at(uvec4 index) {
    const float TAU = 6.283185307;
    if (index.x >= 2 * args.frequencies) return 0;
    bool sine = index.x >= args.frequencies;
    float frequency = exp2(args.exponent_step * (sine ? index.x - args.frequencies : index.x));
    // GLSL's sine and cosine are accurate only from -pi to pi.
    float turns = source_at(uvec4(index.y, 0, 0, 0)) * frequency / TAU, angle = TAU * (turns - round(turns));
    return sine ? sin(angle) : cos(angle);
}
