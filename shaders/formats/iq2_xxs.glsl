// Side: f16 factor. Body: for each 32 values, four 8-bit entries and then a word of signs and scale.
#include "formats/codebook.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec4 words;
    uint factor;
};

Unit fetch_unit(Row row, uint unit) { return Unit(body_chunk(row, unit / 4, unit % 4), side_half(row, unit / 4, 0)); }

Run decode_run(Unit raw, uint unit, uint run) {
    uvec2 entries = uvec2(raw.words[run & 2]) >> uvec2(0, 8) + 16 * (run % 2) & 0xffu;
    uint rest = raw.words[run | 1];
    return Run(with_signs(two_entries(entries), xxs_signs(rest, run)), odd_scale(raw.factor, rest >> 28) / 8, 0);
}
