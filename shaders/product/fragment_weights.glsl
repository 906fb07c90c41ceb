// Brings a warp's weights into registers ahead of their use, and hands them out by the half of a run. The last span
// fetches itself again: compilers shuffle the registers of a load that may not happen.
// The includer defines ROW_BLOCKS and PREFETCH.
#include "product/decode_halves.glsl"

Row rows[ROW_BLOCKS][2];

#if QUANTISED

Unit held[ROW_BLOCKS][2], next[ROW_BLOCKS][2];

void start_fetching(uint span) {
    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) [[unroll]] for (uint which = 0; which < 2; which++) {
        next[i][which] = fetch_unit(rows[i][which], 4 * span | SEAT);
    }
}

void enter_span() {
    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) held[i] = next[i];
}

uvec4 weight_halves(uint i, uint which, uint span, uint r, uint run_half) {
    return decode_halves(held[i][which], 4 * span | SEAT, r, run_half);
}

// Before run `r`, at the start of a stage.
void fetch_before(uint r, uint next_span) {
    if (PREFETCH && r == 0) start_fetching(next_span);
}

// Once run `r` has been handed out.
void fetch_after(uint r, uint span, uint next_span) {
    if (!PREFETCH && r == 3) start_fetching(next_span);
}

#else

// A span of floats would take too many registers.
const uint HELD_RUNS = 2 / ROW_BLOCKS;

uvec4 held[HELD_RUNS][2][ROW_BLOCKS][2];

// The seats of a quad load neighbouring values, so that each load uses whole sectors of the cache.
void fetch_run(uint span, uint r) {
    uint first = SPAN_VALUES * span + 64 * r + 8 * SEAT;
    [[unroll]] for (uint run_half = 0; run_half < 2; run_half++) [[unroll]] for (uint n = 0; n < 2 * ROW_BLOCKS; n++) {
        held[r % HELD_RUNS][run_half][n / 2][n % 2] = fetch_eight(rows[n / 2][n % 2], first + 32 * run_half);
    }
}

void start_fetching(uint span) {
    [[unroll]] for (uint r = 0; r < HELD_RUNS; r++) fetch_run(span, r);
}

void enter_span() {}

uvec4 weight_halves(uint i, uint which, uint span, uint r, uint run_half) {
    return as_halves(held[r % HELD_RUNS][run_half][i][which]);
}

void fetch_before(uint r, uint next_span) {}

void fetch_after(uint r, uint span, uint next_span) {
    fetch_run(r + HELD_RUNS < 4 ? span : next_span, (r + HELD_RUNS) % 4);
}

#endif
