// Side: an f16 factor, then the top two bits of eight 6-bit scales, then their nibbles. Body: 8 bodies of IQ4_NL.
#include "formats/iq4_levels.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec4 codes[2];
    uvec2 side;
};

Unit fetch_unit(Row row, uint unit) {
    Unit raw;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        raw.codes[i] = body_chunk(row, unit / 4, 2 * (unit % 4) + i);
        raw.side[i] = side_word(row, unit / 4, 4 * i);
    }
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) {
    uint group = 2 * (unit % 4) + run / 2;
    int scale = int(raw.side.y >> 4 * group & 0xfu | raw.side.x >> 12 + 2 * group & 0x30u) - 32;
    return Run(iq4_codes(raw.codes[run / 2], run % 2), unpackHalf2x16(raw.side.x).x * float(scale), 0);
}
