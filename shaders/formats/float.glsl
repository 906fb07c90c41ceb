// F32, F16 and BF16 need no decoding, so nothing is fetched ahead: a run is loaded when its values are asked for.
struct Unit {
    Row row;
};

struct Run {
    Row row;
    uint first;
};

Unit fetch_unit(Row row, uint unit) { return Unit(row); }

Run decode_run(Unit raw, uint unit, uint run) { return Run(raw.row, RUN_VALUES * run_position(RUN_ORDER, unit, run)); }

// Four values from `first`, a multiple of 4; zero past the row's end. Aligned rows hold whole fours.
vec4 row_values(Row row, uint first) {
    Address at = advance(row.body, first, BLOCK_BYTES);
    if (ALIGNED) return RAGGED && first >= row.blocks ? vec4(0) : load_float4(FORMAT, at);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        values[i] = first + i < row.blocks ? load_float(FORMAT, at + i * BLOCK_BYTES) : 0;
    }
    return values;
}

vec4 run_values(Run run, uint n) { return row_values(run.row, run.first + 4 * n); }
