// A product in tiles on matrix units of unknown layout. A step decodes 64 values of every row to f16, in the order of
// the activations (pack_columns.comp). Those are the left matrix, because devices tend to spread a result's columns
// over their invocations. A subgroup computes OWN_PAIRS times N pairs by COLUMN_BLOCKS times M columns.
#pragma variants FORMAT
#include "lib/kernel.glsl"

#define ROUND_VALUES SPAN_VALUES
#define ROUND_STEPS 4
#include "product/staged_tiles.glsl"

layout(constant_id = 25) const uint M = 16;
layout(constant_id = 26) const uint N = 16;
layout(constant_id = 27) const uint K = 16;

#include "lib/matrices.glsl"
#include "product/decode_halves.glsl"

// The elements of a matrix of sums that an invocation finishes.
const uint OWN_SUMS = M * N / SUBGROUP_SIZE, COLUMN_BLOCKS = OWN_COLUMNS / OWN_SUMS;
const uint BLOCKS = 2 * OWN_PAIRS * COLUMN_BLOCKS;
const uint ROW_SUBGROUPS = TILE_PAIRS / (OWN_PAIRS * N), ROW_ABREAST = QUANTISED ? 4 : 8;
const uint ROW_TURNS = TURNS(TILE_ROWS, ROW_ABREAST), COLUMN_TURNS = TURNS(TILE_COLUMNS, 8);

#define FIRST_PAIR (gl_SubgroupID % ROW_SUBGROUPS * OWN_PAIRS * N)
#define FIRST_COLUMN (gl_SubgroupID / ROW_SUBGROUPS * COLUMN_BLOCKS * M)

shared uvec4 row_pieces[TILE_ROWS * LINE];
shared uvec4 column_pieces[TILE_COLUMNS * LINE];
shared float results[SUBGROUPS * M * N];

Row rows[ROW_TURNS];
Address columns[COLUMN_TURNS];
uvec4 held_columns[COLUMN_TURNS];
// By block of columns, then by block of pairs, then by row of the pair.
Sums sums[BLOCKS];

#if QUANTISED

Unit held_rows[ROW_TURNS];

void load_row(uint turn, uint span, uint step) {
    if (step == 0) held_rows[turn] = fetch_unit(rows[turn], 4 * span | THREAD % 4);
}

void store_row(uint turn, uint line, uint span, uint step) {
    uint unit = 4 * span | THREAD % 4, slot = line * LINE + THREAD % 4;
    row_pieces[slot] = decode_halves(held_rows[turn], unit, step, 0);
    row_pieces[slot + 4] = decode_halves(held_rows[turn], unit, step, 1);
}

#else

Eight held_rows[ROW_TURNS];

void load_row(uint turn, uint span, uint step) {
    held_rows[turn] = fetch_eight(rows[turn], span * SPAN_VALUES + step * 64 + THREAD % 8 * 8);
}

void store_row(uint turn, uint line, uint span, uint step) {
    row_pieces[line * LINE + THREAD % 8 / 2 + THREAD % 2 * 4] = as_halves(held_rows[turn]);
}

#endif

void load_step(uint span, uint step) {
    [[unroll]] for (uint turn = 0; turn < ROW_TURNS; turn++) load_row(turn, span, step);
    [[unroll]] for (uint turn = 0; turn < COLUMN_TURNS; turn++) {
        held_columns[turn] = U32x4(advance(columns[turn], span, 2 * SPAN_VALUES) + 128 * step).v;
    }
}

void store_step(uint span, uint step) {
    [[unroll]] for (uint turn = 0; turn < ROW_TURNS; turn++) {
        uint line = line_in_turn(turn, ROW_ABREAST);
        if (is_among(line, TILE_ROWS, ROW_ABREAST)) store_row(turn, line, span, step);
    }
    [[unroll]] for (uint turn = 0; turn < COLUMN_TURNS; turn++) {
        uint line = line_in_turn(turn, 8);
        if (is_among(line, TILE_COLUMNS, 8)) column_pieces[line * LINE + THREAD % 8] = held_columns[turn];
    }
}

Right right[2 * OWN_PAIRS];

void multiply_block(uint piece, uint j) {
    if (j > 0 && !has_column(FIRST_COLUMN + j * M)) return;
    Left left;
    coopMatLoad(left, column_pieces, (FIRST_COLUMN + j * M) * LINE + piece, LINE, BY_ROWS);
    [[unroll]] for (uint i = 0; i < 2 * OWN_PAIRS; i++) {
        sums[2 * OWN_PAIRS * j + i] = coopMatMulAdd(left, right[i], sums[2 * OWN_PAIRS * j + i]);
    }
}

void multiply_step() {
    [[unroll]] for (uint piece = 0; piece < (SUBGROUP_SIZE > 8 ? 8 : hidden(8)); piece += K / 8) {
        [[unroll]] for (uint i = 0; i < 2 * OWN_PAIRS; i++) {
            uint line = FIRST_PAIR + (i / 2 * N + i % 2 * TILE_PAIRS);
            coopMatLoad(right[i], row_pieces, line * LINE + piece, LINE, BY_COLUMNS);
        }
        multiply_block(piece, 0);
        if (COLUMN_BLOCKS > 1) multiply_block(piece, 1);
        if (COLUMN_BLOCKS > 2) multiply_block(piece, 2);
        if (COLUMN_BLOCKS > 3) multiply_block(piece, 3);
    }
}

void take_totals(uint block) {
    uint first = gl_SubgroupID * M * N;
    subgroup_barrier();
    coopMatStore(sums[block], results, first, N, BY_ROWS);
    subgroup_barrier();
    [[unroll]] for (uint n = 0; n < OWN_SUMS; n++) {
        float sum = results[first + gl_SubgroupInvocationID + n * SUBGROUP_SIZE];
        uint i = block / 2 % OWN_PAIRS, j = block / (2 * OWN_PAIRS) * OWN_SUMS + n;
        if (block % 2 == 0) totals[i][j].x = sum;
        else totals[i][j].y = sum;
    }
}

void main() {
    if (!find_tile()) return;
    [[unroll]] for (uint turn = 0; turn < ROW_TURNS; turn++) rows[turn] = row_of_line(line_in_turn(turn, ROW_ABREAST));
    [[unroll]] for (uint turn = 0; turn < COLUMN_TURNS; turn++) {
        columns[turn] = column_of_line(line_in_turn(turn, 8)) + 16 * (THREAD % 8);
    }
    load_column_factors(round_count() * SPAN_VALUES * 2);
    [[unroll]] for (uint block = 0; block < BLOCKS; block++) sums[block] = Sums(0);
    multiply_part();
    SPELL_OUT(take_totals, BLOCKS)
    uvec2 own = uvec2(FIRST_PAIR + gl_SubgroupInvocationID % N, FIRST_COLUMN + gl_SubgroupInvocationID / N);
    finish_tile(own, uvec2(N, SUBGROUP_SIZE / N));
}
