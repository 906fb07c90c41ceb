// Side: f16 scale and offset. Body: as Q4_0.
const int ZERO_CODE = 0;
const bool HAS_OFFSET = true;

#define PAIRED_RUNS

struct Unit {
    uvec4 codes[2];
    uvec2 scale_and_offset;
};

Unit fetch_unit(Row row, uint unit) {
    Unit raw;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        raw.codes[i] = body_chunk(row, 2 * unit + i, 0);
        raw.scale_and_offset[i] = side_word(row, 2 * unit + i, 0);
    }
    return raw;
}

#define RUN_BYTES(raw, run) raw.codes[run / 2]
#define RUN_NIBBLE(run) (run % 2)

Run decode_run(Unit raw, uint unit, uint run) {
    vec2 line = unpackHalf2x16(raw.scale_and_offset[run / 2]);
    return Run(nibbles(RUN_BYTES(raw, run), RUN_NIBBLE(run)), line.x, line.y);
}
