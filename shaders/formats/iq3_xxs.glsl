// Side: f16 factor. Body: 64 8-bit entries, then a word of signs and scale for each 32 values.
#include "formats/codebook.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec4 entries;
    uvec2 rest;
    uint factor;
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4, quarter = unit % 4;
    return Unit(body_chunk(row, block, quarter), body_words(row, block, 64 + 8 * quarter), side_half(row, block, 0));
}

Run decode_run(Unit raw, uint unit, uint run) {
    uvec4 magnitudes = four_entries(uvec4(raw.entries[run]) >> uvec4(0, 8, 16, 24) & 0xffu);
    uint rest = raw.rest[run / 2];
    return Run(with_signs(magnitudes, xxs_signs(rest, run)), odd_scale(raw.factor, rest >> 28) / 4, 0);
}
