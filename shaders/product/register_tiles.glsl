// Without matrix units each invocation sums the results that it finishes. They are spread over the tile, so that
// neighbouring invocations read neighbouring lines, and all of them pass the last column that exists together.
const uint PAIR_THREADS = TILE_PAIRS / OWN_PAIRS, COLUMN_THREADS = TILE_COLUMNS / OWN_COLUMNS;

uint own_row_line(uint i, uint which) { return THREAD % PAIR_THREADS + (i * PAIR_THREADS + which * TILE_PAIRS); }

uint own_column_line(uint j) { return THREAD / PAIR_THREADS + j * COLUMN_THREADS; }

void finish_register_tile() {
    finish_tile(uvec2(own_row_line(0, 0), own_column_line(0)), uvec2(PAIR_THREADS, COLUMN_THREADS));
}
