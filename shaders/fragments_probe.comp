// Multiplies two known matrices as lib/fragments.glsl lays them out, and writes 1 if every sum is where it should be.
#pragma variants BFLOAT
#define EMULATED 0
#include "lib/kernel.glsl"
#include "lib/fragments.glsl"

ARGUMENTS(
    Address verdict;
)

// Small whole numbers, so that every sum is exact, with no symmetry that could hide a wrong layout.
float left_at(uint row, uint k) { return float((row * 37 + k * k * 11 + row * k) % 61); }
float right_at(uint k, uint column) { return float((column * 29 + k * 7 + column * column * k) % 53); }

void main() {
    uvec4 left;
    uvec2 right;
    for (uint i = 0; i < 4; i++) {
        uint row = QUAD + 8 * (i % 2), k = 2 * SEAT + 8 * (i / 2);
        left[i] = narrow_two(FACTOR_TYPE, vec2(left_at(row, k), left_at(row, k + 1)));
        right[i / 2] = narrow_two(FACTOR_TYPE, vec2(right_at(k, QUAD), right_at(k + 1, QUAD)));
    }
    Sums sums = multiply_add(left, right, Sums(0));

    vec4 expected = vec4(0);
    for (uint i = 0; i < 4; i++) {
        for (uint k = 0; k < 16; k++) expected[i] += left_at(QUAD + 8 * (i / 2), k) * right_at(k, 2 * SEAT + i % 2);
    }
    bool matches = subgroupAll(SUMS_VALUES(sums) == expected);
    if (THREAD == 0) U32(args.verdict).v = uint(matches);
}
