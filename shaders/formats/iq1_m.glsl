// Body, aligned to 8 bytes only: the low bytes of 32 entries; a nibble for each, with its top bits and whether it is
// lowered; and for each unit a half-word with four 3-bit scales and a nibble of the f16 factor.
#include "formats/iq1_codes.glsl"

struct Unit {
    uvec2 low;
    uint rest;
    uvec2 scales;
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4, at = 4 * (unit % 4);
    return Unit(body_words(row, block, 2 * at), body_word(row, block, 32 + at), body_words(row, block, 48));
}

Run decode_run(Unit raw, uint unit, uint run) {
    uvec2 rest = uvec2(raw.rest) >> uvec2(0, 4) + 8 * run;
    uint nibbles = raw.scales.x >> 12 & 0x000f000fu | raw.scales.y >> 4 & 0x0f000f00u;
    uint scales = (unit % 4 < 2 ? raw.scales.x : raw.scales.y) >> 16 * (unit % 2);
    uvec4 codes = iq1_codes(raw.low[run / 2] >> 16 * (run % 2), rest, rest >> 3);
    return Run(codes, odd_scale(nibbles | nibbles >> 12, scales >> 3 * run & 7) / 8, 0);
}
