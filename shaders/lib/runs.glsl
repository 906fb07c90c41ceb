// How rows divide into spans, units and runs: see format.glsl.
const uint SPAN_VALUES = 256, UNIT_VALUES = 64, RUN_VALUES = 16;

// As `graph::RunOrder`.
const uint ADJACENT = 0, ALTERNATE = 1, INTERLEAVED = 2;

// Where a unit's run lies in its row, counted in runs.
uint run_position(uint order, uint unit, uint run) {
    if (order == ADJACENT) return 4 * unit + run;
    if (order == ALTERNATE) return 8 * (unit / 2) + unit % 2 + 2 * run;
    return 16 * (unit / 4) + unit % 4 + 4 * run;
}
