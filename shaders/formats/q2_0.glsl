// Side: f16 scale. Body: a bit pair for each value, in order.
const int ZERO_CODE = 1;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec4 codes;
    uint scale;
};

Unit fetch_unit(Row row, uint unit) { return Unit(body_chunk(row, unit, 0), side_half(row, unit, 0)); }

Run decode_run(Unit raw, uint unit, uint run) {
    uvec4 bytes = uvec4(raw.codes[run]) >> uvec4(0, 8, 16, 24) & 0xffu;
    // The products spread each byte's nibbles over half-words, and those nibbles' pairs over bytes.
    return Run((bytes * 0x1001u & 0x000f000fu) * 0x41u & 0x03030303u, unpackHalf2x16(raw.scale).x, 0);
}
