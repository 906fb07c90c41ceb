// Body: the low bytes of 64 entries, their top bits, and a sign for each value; it is aligned to 8 bytes only.
// Side: f16 factor, then a 4-bit scale for each 32 values.
#include "formats/codebook.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec2 low[2];
    uint tops;
    uvec2 signs;
    uint factor;
    uint scales;
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4, quarter = unit % 4;
    Unit raw;
    [[unroll]] for (uint i = 0; i < 2; i++) raw.low[i] = body_words(row, block, 16 * quarter + 8 * i);
    raw.tops = uint(U16(body_address(row, block, 64 + 2 * quarter)).v);
    raw.signs = body_words(row, block, 72 + 8 * quarter);
    raw.factor = side_half(row, block, 0);
    raw.scales = side_byte(row, block, 2 + quarter);
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) {
    uvec4 low = uvec4(raw.low[run / 2][run % 2]) >> uvec4(0, 8, 16, 24) & 0xffu;
    uvec4 entries = low | uvec4(raw.tops << 8) >> uvec4(0, 1, 2, 3) + 4 * run & 0x100u;
    uvec4 codes = with_signs(four_entries(entries), raw.signs[run / 2] >> 16 * (run % 2));
    return Run(codes, odd_scale(raw.factor, raw.scales >> 4 * (run / 2) & 0xfu), 0);
}
