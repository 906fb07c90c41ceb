// Body: the header; 32 bytes whose nth bits are the fifth bits of the nth 32 values; then nibbles as in Q4_K.
#include "formats/k_header.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = true;

#define PAIRED_RUNS

struct Unit {
    uvec4 header;
    uvec4 fifth_bits[2];
    uvec4 low[2];
};

Unit fetch_unit(Row row, uint unit) {
    Unit raw;
    raw.header = body_chunk(row, unit / 4, 0);
    [[unroll]] for (uint i = 0; i < 2; i++) {
        raw.fifth_bits[i] = body_chunk(row, unit / 4, 1 + i);
        raw.low[i] = body_chunk(row, unit / 4, 3 + 2 * (unit % 4) + i);
    }
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) {
    uvec4 fifth = raw.fifth_bits[run % 2] >> 2 * (unit % 4) << 4 - run / 2 & 0x10101010u;
    return scaled_by_header(nibbles(raw.low[run % 2], run / 2) | fifth, raw.header, unit, run);
}
