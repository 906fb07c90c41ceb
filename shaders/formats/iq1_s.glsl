// Side: f16 factor. Body: the low bytes of 32 entries; then for each 32 values a half-word with the top bits of their
// four entries, a 3-bit scale, and whether they are lowered.
#include "formats/iq1_codes.glsl"

#define PAIRED_RUNS

struct Unit {
    uvec2 low;
    uint rest;
    uint factor;
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4, at = 4 * (unit % 4);
    return Unit(body_words(row, block, 2 * at), body_word(row, block, 32 + at), side_half(row, block, 0));
}

Run decode_run(Unit raw, uint unit, uint run) {
    uint rest = raw.rest >> 16 * (run / 2);
    uvec2 tops = uvec2(rest) >> uvec2(0, 3) + 6 * (run % 2);
    uvec4 codes = iq1_codes(raw.low[run / 2] >> 16 * (run % 2), tops, uvec2(rest >> 15));
    return Run(codes, odd_scale(raw.factor, rest >> 12 & 7) / 8, 0);
}
