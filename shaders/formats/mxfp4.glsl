// Side: the scale's exponent, biased by 127. Body: nibbles, placed as in Q4_0.
#include "formats/fp4.glsl"

#define PAIRED_RUNS

struct Unit {
    uvec4 codes[2];
    uvec2 exponents;
};

Unit fetch_unit(Row row, uint unit) {
    Unit raw;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        raw.codes[i] = body_chunk(row, 2 * unit + i, 0);
        raw.exponents[i] = side_byte(row, 2 * unit + i, 0);
    }
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) {
    // The two smallest scales, whose halves are subnormal, count as zero.
    float half_scale = uintBitsToFloat(max(raw.exponents[run / 2], 1) - 1 << 23);
    return Run(fp4_codes(raw.codes[run / 2], uvec4(run % 2)), half_scale, 0);
}
