// Side: f16 scale and offset, then the fifth bits. Body: as Q4_0.
#include "formats/five_bits.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = true;

#define PAIRED_RUNS

struct Unit {
    uvec4 low[2];
    uvec2 fifth_bits;
    uvec2 scale_and_offset;
};

Unit fetch_unit(Row row, uint unit) {
    Unit raw;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        raw.low[i] = body_chunk(row, 2 * unit + i, 0);
        raw.scale_and_offset[i] = side_word(row, 2 * unit + i, 0);
        raw.fifth_bits[i] = side_word(row, 2 * unit + i, 4);
    }
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) {
    uint block = run / 2;
    vec2 line = unpackHalf2x16(raw.scale_and_offset[block]);
    return Run(five_bit_codes(raw.low[block], raw.fifth_bits[block], run % 2), line.x, line.y);
}
