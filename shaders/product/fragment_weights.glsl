// Brings a warp's weights into registers ahead of their use, and hands them out by the half of a run. The last step
// fetches itself again: compilers shuffle the registers of a load that may not happen.
// The includer defines ROW_BLOCKS, PREFETCH and the step's size.
#include "product/decode_halves.glsl"

Row rows[ROW_BLOCKS][2];

#if QUANTISED

Unit held[ROW_BLOCKS][2], next[ROW_BLOCKS][2];

void start_fetching(uint step) {
    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) [[unroll]] for (uint which = 0; which < 2; which++) {
        next[i][which] = fetch_unit(rows[i][which], 4 * step | SEAT);
    }
}

void enter_step() {
    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) held[i] = next[i];
}

uvec4 weight_halves(uint i, uint which, uint step, uint r, uint run_half) {
    return decode_halves(held[i][which], 4 * step | SEAT, r, run_half);
}

// Before run `r`, at the start of a stage.
void fetch_before(uint r, uint next_step) {
    if (PREFETCH && r == 0) start_fetching(next_step);
}

// Once run `r` has been handed out.
void fetch_after(uint r, uint step, uint next_step) {
    if (!PREFETCH && r == 3) start_fetching(next_step);
}

#else

// A span of floats would take too many registers.
const uint HELD_RUNS = 2 / ROW_BLOCKS;

uvec4 held[HELD_RUNS][2][ROW_BLOCKS][2];

// A quad's first load touches every sector of a cache line, so that one request brings all of it.
void fetch_run(uint step, uint r) {
    uint first = STEP_VALUES * step + 64 * r + 16 * SEAT;
    [[unroll]] for (uint run_half = 0; run_half < 2; run_half++) [[unroll]] for (uint n = 0; n < 2 * ROW_BLOCKS; n++) {
        held[r % HELD_RUNS][run_half][n / 2][n % 2] = fetch_eight(rows[n / 2][n % 2], first + 8 * run_half);
    }
}

void start_fetching(uint step) {
    [[unroll]] for (uint r = 0; r < HELD_RUNS; r++) fetch_run(step, r);
}

void enter_step() {}

uvec4 weight_halves(uint i, uint which, uint step, uint r, uint run_half) {
    return as_halves(held[r % HELD_RUNS][run_half][i][which]);
}

void fetch_before(uint r, uint next_step) {}

void fetch_after(uint r, uint step, uint next_step) {
    fetch_run(r + HELD_RUNS < STEP_RUNS ? step : next_step, (r + HELD_RUNS) % STEP_RUNS);
}

#endif
