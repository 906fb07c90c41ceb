// A product in tiles, in f32 and without matrix units. Each step decodes one run of four units of every row into
// shared memory, beside the matching activations. Each invocation then sums two pairs of rows by four columns.
#pragma variants FORMAT
#include "lib/kernel.glsl"
#include "product/product.glsl"

// The workgroup is TILE_ROWS / 4 by TILE_COLUMNS / 4 invocations.
layout(constant_id = 18) const uint TILE_ROWS = 64;
layout(constant_id = 19) const uint TILE_COLUMNS = 64;

// A step holds 64 values of each line, in fours. The padding keeps neighbouring lines in different banks.
const uint LINE = 16 + 1;
shared vec4 weights[TILE_ROWS * LINE];
shared vec4 activations[TILE_COLUMNS * LINE];

const uint ROW_THREADS = TILE_ROWS / 4, COLUMN_THREADS = TILE_COLUMNS / 4;
const uint ROW_LOADS = (4 * TILE_ROWS + THREADS - 1) / THREADS, COLUMN_LOADS = (4 * TILE_COLUMNS + THREADS - 1) / THREADS;

vec4 load_four(Address column, uint first) {
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        values[i] = !RAGGED || first + i < args.weights.shape.x ? F32(advance(column, first + i, 4)).v : 0;
    }
    return values;
}

void main() {
    prepare_decoder();
    uint row_tiles = ceil_div(pair_count(), TILE_ROWS / 2), first_pair = GROUP % row_tiles * (TILE_ROWS / 2);
    Columns tile = nth_tile(GROUP / row_tiles, TILE_COLUMNS);
    if (tile.count == 0) return;

    // The tile's lines hold every pair's first row, then every pair's second.
    Row rows[ROW_LOADS];
    Address columns[COLUMN_LOADS];
    [[unroll]] for (uint i = 0; i < ROW_LOADS; i++) {
        uint line = (i * THREADS + THREAD) / 4 % TILE_ROWS, pair = first_pair + line % (TILE_ROWS / 2);
        rows[i] = line < TILE_ROWS / 2 ? pair_row(tile.matrix, pair, 0) : pair_row(tile.matrix, pair, 1);
    }
    [[unroll]] for (uint i = 0; i < COLUMN_LOADS; i++) {
        columns[i] = row_address(args.activations, column_index(tile_column(tile, (i * THREADS + THREAD) / 4)));
    }

    uint own_row = THREAD % ROW_THREADS, own_column = THREAD / ROW_THREADS;
    mat4 sums = mat4(0);
    for (uint span = 0; span < ceil_div(args.weights.shape.x, SPAN_VALUES); span++) {
        uint unit = 4 * span + THREAD % 4;
        Unit held[ROW_LOADS];
        [[unroll]] for (uint i = 0; i < ROW_LOADS; i++) held[i] = fetch_unit(rows[i], unit);
        [[unroll]] for (uint r = 0; r < 4; r++) {
            if (RAGGED && RUN_VALUES * run_position(RUN_ORDER, 4 * span, r) >= args.weights.shape.x) continue;
            barrier();
            [[unroll]] for (uint i = 0; i < ROW_LOADS; i++) {
                uint line = (i * THREADS + THREAD) / 4;
                Run run = decode_run(held[i], unit, r);
                if (line < TILE_ROWS) [[unroll]] for (uint n = 0; n < 4; n++) {
                    weights[line * LINE + 4 * n + THREAD % 4] = run_values(run, n);
                }
            }
            [[unroll]] for (uint i = 0; i < COLUMN_LOADS; i++) {
                uint line = (i * THREADS + THREAD) / 4, first = RUN_VALUES * run_position(RUN_ORDER, unit, r);
                if (line < TILE_COLUMNS) [[unroll]] for (uint n = 0; n < 4; n++) {
                    activations[line * LINE + 4 * n + THREAD % 4] = load_four(columns[i], first + 4 * n);
                }
            }
            barrier();
            for (uint k = 0; k < 16; k++) {
                mat4 left, right;
                [[unroll]] for (uint i = 0; i < 4; i++) {
                    left[i] = weights[(own_row + i * ROW_THREADS) * LINE + k];
                    right[i] = activations[(own_column + i * COLUMN_THREADS) * LINE + k];
                }
                [[unroll]] for (uint n = 0; n < 4; n++) [[unroll]] for (uint j = 0; j < 4; j++) {
                    sums[j] += vec4(left[0][n], left[1][n], left[2][n], left[3][n]) * right[j][n];
                }
            }
        }
    }

    for (uint j = 0; j < 4; j++) for (uint i = 0; i < 2; i++) {
        uint pair = first_pair + own_row + i * ROW_THREADS, column = own_column + j * COLUMN_THREADS;
        if (pair < pair_count() && column < tile.count) {
            uvec3 index = column_index(tile_column(tile, column));
            finish(tile, pair, index, load_ending(pair, index), vec2(sums[j][i], sums[j][i + 2]));
        }
    }
}
