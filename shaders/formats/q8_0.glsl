// Side: f16 scale. Body: 32 signed bytes.
const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec4 codes[4];
    uint scales;
};

Unit fetch_unit(Row row, uint unit) {
    Unit raw;
    [[unroll]] for (uint run = 0; run < 4; run++) raw.codes[run] = body_chunk(row, 2 * unit + run / 2, run % 2);
    raw.scales = side_halves(row, unit);
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) { return Run(raw.codes[run], unpackHalf2x16(raw.scales)[run / 2], 0); }
