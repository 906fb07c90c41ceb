// Body: half-words with seven signs above a 9-bit entry. Side: f16 factor, then a 4-bit scale for each run.
#include "formats/codebook.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

struct Unit {
    uvec4 words;
    uint factor;
    uint scales;
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4, quarter = unit % 4;
    return Unit(body_chunk(row, block, quarter), side_half(row, block, 0), side_half(row, block, 2 + 2 * quarter));
}

Run decode_run(Unit raw, uint unit, uint run) {
    uvec2 halves = uvec2(raw.words[run]) >> uvec2(0, 16);
    uvec4 codes = with_signs(two_entries(halves & 0x1ffu), even_signs(halves >> 9 & 0x7fu));
    return Run(codes, odd_scale(raw.factor, raw.scales >> 4 * run & 0xfu) / 8, 0);
}
