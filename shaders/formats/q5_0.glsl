// Side: f16 scale, then the fifth bits. Body: as Q4_0.
#include "formats/five_bits.glsl"

const int ZERO_CODE = 16;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec4 low[2];
    uvec2 fifth_bits;
    uvec2 scales;
};

Unit fetch_unit(Row row, uint unit) {
    Unit raw;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        raw.low[i] = body_chunk(row, 2 * unit + i, 0);
        raw.scales[i] = side_half(row, 2 * unit + i, 0);
        raw.fifth_bits[i] = side_word(row, 2 * unit + i, 2);
    }
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) {
    uint block = run / 2;
    return Run(five_bit_codes(raw.low[block], raw.fifth_bits[block], run % 2), unpackHalf2x16(raw.scales[block]).x, 0);
}
