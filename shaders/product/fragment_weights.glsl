// Brings a warp's weights into registers ahead of their use, and hands them out by the half of a run. The last step
// fetches itself again: compilers shuffle the registers of a load that may not happen.
// The includer defines ROW_BLOCKS and the step's size.
#include "product/decode_halves.glsl"

Row rows[ROW_BLOCKS][2];

#if QUANTISED

// Whether there are registers for the next step's weights while this step's are in use.
const bool PREFETCH = ROW_BLOCKS == 1;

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

// Which of a stage's packed activations meet the weights at `piece`, which counts by seat, half of a run, and run.
uint packed_piece(uint piece) { return piece; }

// Before run `r`, at the start of a stage.
void fetch_before(uint r, uint next_step) {
    if (PREFETCH && r == 0) start_fetching(next_step);
}

// Once run `r` has been handed out.
void fetch_after(uint r, uint step, uint next_step) {
    if (!PREFETCH && r == 3) start_fetching(next_step);
}

#else

// What a load costs goes by the cache lines that it touches, so a quad's lies in one. The first touches every sector
// of its line, and then one request brings all of it.
#if BLOCK_BYTES == 4
const uint SEAT_STEP = 8, HALF_STEP = 32, HELD_RUNS = 1;
#else
const uint SEAT_STEP = 16, HALF_STEP = 8, HELD_RUNS = 2 / ROW_BLOCKS;
#endif

#if BFLOAT
uvec4 as_factors(Eight eight) { return eight; }
#else
uvec4 as_factors(Eight eight) { return as_halves(eight); }
#endif

// A span of floats would take too many registers.
Eight held[HELD_RUNS][2][ROW_BLOCKS][2];

// Activations are packed for a SEAT_STEP of 16.
uint packed_piece(uint piece) { return SEAT_STEP == 16 ? piece : piece / 8 * 8 + piece % 2 * 4 + piece % 8 / 2; }

void fetch_run(uint step, uint r) {
    [[unroll]] for (uint run_half = 0; run_half < 2; run_half++) [[unroll]] for (uint n = 0; n < 2 * ROW_BLOCKS; n++) {
        uint first = STEP_VALUES * step + 64 * r + SEAT_STEP * SEAT + HALF_STEP * run_half;
        held[r % HELD_RUNS][run_half][n / 2][n % 2] = fetch_eight(rows[n / 2][n % 2], first);
    }
}

void start_fetching(uint step) {
    [[unroll]] for (uint r = 0; r < HELD_RUNS; r++) fetch_run(step, r);
}

void enter_step() {}

uvec4 weight_halves(uint i, uint which, uint step, uint r, uint run_half) {
    return as_factors(held[r % HELD_RUNS][run_half][i][which]);
}

void fetch_before(uint r, uint next_step) {}

void fetch_after(uint r, uint step, uint next_step) {
    fetch_run(r + HELD_RUNS < STEP_RUNS ? step : next_step, (r + HELD_RUNS) % STEP_RUNS);
}

#endif
