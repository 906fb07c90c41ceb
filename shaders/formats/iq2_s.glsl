// Side: f16 factor. Body: the low bytes of 32 entries, a sign for each value, the top bit pairs of the entries, and a
// 4-bit scale for each run.
#include "formats/codebook.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

struct Unit {
    uvec2 low;
    uvec2 signs;
    uvec4 tops_and_scales;
    uint factor;
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4, at = 8 * (unit % 4);
    uvec2 low = body_words(row, block, at), signs = body_words(row, block, 32 + at);
    return Unit(low, signs, body_chunk(row, block, 4), side_half(row, block, 0));
}

Run decode_run(Unit raw, uint unit, uint run) {
    uvec2 own = (unit % 4 < 2 ? raw.tops_and_scales.xz : raw.tops_and_scales.yw) >> 16 * (unit % 2);
    uvec2 low = uvec2(raw.low[run / 2]) >> uvec2(0, 8) + 16 * (run % 2) & 0xffu;
    uvec2 entries = low | own.xx << 8 >> uvec2(0, 2) + 4 * run & 0x300u;
    uvec4 codes = with_signs(two_entries(entries), raw.signs[run / 2] >> 16 * (run % 2));
    return Run(codes, odd_scale(raw.factor, own.y >> 4 * run & 0xfu) / 8, 0);
}
