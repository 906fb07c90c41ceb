// Side: f16 scale. Body: 16 bytes, whose low nibbles are the block's first run and whose high ones its second.
const int ZERO_CODE = 8;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec4 codes[2];
    uint scales;
};

Unit fetch_unit(Row row, uint unit) {
    return Unit(uvec4[](body_chunk(row, 2 * unit, 0), body_chunk(row, 2 * unit + 1, 0)), side_halves(row, unit));
}

#define RUN_BYTES(raw, run) raw.codes[run / 2]
#define RUN_NIBBLE(run) (run % 2)

Run decode_run(Unit raw, uint unit, uint run) {
    return Run(nibbles(RUN_BYTES(raw, run), RUN_NIBBLE(run)), unpackHalf2x16(raw.scales)[run / 2], 0);
}
