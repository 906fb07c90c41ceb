// Quantised weights times int8 activations (quantise_columns.comp), in tiles, by integer dot products. A step is two
// units of every row, and a stretch of every column.
#pragma variants QUANTISED_FORMAT
#extension GL_EXT_integer_dot_product : require
#include "lib/kernel.glsl"
#include "product/quantised_columns.glsl"

#define ROUND_VALUES STRETCH_VALUES
#define ROUND_STEPS 1
#include "product/staged_tiles.glsl"
#include "product/register_tiles.glsl"

// A *group* is the runs that share a scale and an offset, and so one integer sum.
#ifdef PAIRED_RUNS
const uint GROUP_RUNS = 2;
#else
const uint GROUP_RUNS = 1;
#endif

const uint GROUPS = 8 / GROUP_RUNS, COLUMN_LINE = STRETCH_PIECES + 1;
const uint ROW_TURNS = TURNS(TILE_ROWS, 2), COLUMN_TURNS = TURNS(TILE_COLUMNS, 4);

shared uvec4 row_codes[TILE_ROWS * LINE];
shared vec2 row_scales[GROUPS * TILE_ROWS];
shared uvec4 column_pieces[TILE_COLUMNS * COLUMN_LINE];

Row rows[ROW_TURNS];
Address columns[COLUMN_TURNS];
Unit held_units[ROW_TURNS];
uvec4 held_pieces[COLUMN_TURNS][3];

void load_step(uint round, uint step) {
    [[unroll]] for (uint turn = 0; turn < ROW_TURNS; turn++) {
        held_units[turn] = fetch_unit(rows[turn], 2 * round | THREAD % 2);
    }
    [[unroll]] for (uint turn = 0; turn < COLUMN_TURNS; turn++) [[unroll]] for (uint i = 0; i < 3; i++) {
        held_pieces[turn][i] = U32x4(advance(columns[turn], round, 16 * STRETCH_PIECES) + 64 * i).v;
    }
}

void store_run(Unit raw, uint line, uint round, uint r) {
    Run run = decode_run(raw, 2 * round | THREAD % 2, r);
    // Subtracts from each byte. Such codes are below 128, so nothing carries.
    if (ZERO_CODE != 0) run.codes = run.codes + uint(128 - ZERO_CODE) * 0x01010101u ^ 0x80808080u;
    uint position = run_position(min(RUN_ORDER, ALTERNATE), THREAD % 2, r);
    row_codes[line * LINE + position] = run.codes;
    uint group = position / GROUP_RUNS;
    if (position % GROUP_RUNS == 0) row_scales[group * TILE_ROWS + line] = vec2(run.scale, run.offset);
}

void store_step(uint round, uint step) {
    [[unroll]] for (uint turn = 0; turn < ROW_TURNS; turn++) {
        uint line = line_in_turn(turn, 2);
        if (!is_among(line, TILE_ROWS, 2)) continue;
        store_run(held_units[turn], line, round, 0);
        store_run(held_units[turn], line, round, 1);
        store_run(held_units[turn], line, round, 2);
        store_run(held_units[turn], line, round, 3);
    }
    [[unroll]] for (uint turn = 0; turn < COLUMN_TURNS; turn++) [[unroll]] for (uint i = 0; i < 3; i++) {
        uint line = line_in_turn(turn, 4), slot = line * COLUMN_LINE + THREAD % 4 + 4 * i;
        if (is_among(line, TILE_COLUMNS, 4)) column_pieces[slot] = held_pieces[turn][i];
    }
}

// One group of a line. A row's `scales` are its scale and offset; a column's, those of quantised_columns.glsl.
struct Group {
    uvec4 codes[2];
    vec4 scales;
};

Group row_group(uint line, uint n) {
    uint slot = line * LINE + n * GROUP_RUNS;
    return Group(uvec4[](row_codes[slot], row_codes[slot + GROUP_RUNS - 1]), row_scales[n * TILE_ROWS + line].xyxy);
}

Group column_group(uint line, uint n) {
    uint slot = line * COLUMN_LINE + n * GROUP_RUNS;
    vec4 scales = uintBitsToFloat(column_pieces[line * COLUMN_LINE + 8 + n * GROUP_RUNS / 2]);
    if (GROUP_RUNS == 1) scales.z = n % 2 == 0 ? scales.w : scales.z - scales.w;
    return Group(uvec4[](column_pieces[slot], column_pieces[slot + GROUP_RUNS - 1]), scales);
}

int add_dots(int sum, uvec4 a, uvec4 b) {
    sum = sum + dotPacked4x8EXT(int(a.x), int(b.x)) + dotPacked4x8EXT(int(a.y), int(b.y));
    return sum + dotPacked4x8EXT(int(a.z), int(b.z)) + dotPacked4x8EXT(int(a.w), int(b.w));
}

float add_product(float total, Group row, Group column) {
    int sum = add_dots(floatBitsToInt(SUM_BIAS), row.codes[0], column.codes[0]);
    if (GROUP_RUNS == 2) sum = add_dots(sum, row.codes[1], column.codes[1]);
    precise float product = fma(intBitsToFloat(sum), column.scales.x, column.scales.y);
    total = fma(product, row.scales.x, total);
    return HAS_OFFSET ? fma(column.scales.z, row.scales.y, total) : total;
}

void multiply_step() {
    [[dont_unroll]] for (uint n = 0; n < GROUPS; n++) {
        Group first[OWN_PAIRS], second[OWN_PAIRS];
        [[unroll]] for (uint i = 0; i < OWN_PAIRS; i++) {
            first[i] = row_group(own_row_line(i, 0), n);
            second[i] = row_group(own_row_line(i, 1), n);
        }
        [[unroll]] for (uint j = 0; j < OWN_COLUMNS; j++) {
            Group column = column_group(own_column_line(j), n);
            if (j == 0 || has_column(j * COLUMN_THREADS)) [[unroll]] for (uint i = 0; i < OWN_PAIRS; i++) {
                totals[i][j].x = add_product(totals[i][j].x, first[i], column);
                totals[i][j].y = add_product(totals[i][j].y, second[i], column);
            }
        }
    }
}

void main() {
    if (!find_tile()) return;
    [[unroll]] for (uint turn = 0; turn < ROW_TURNS; turn++) rows[turn] = row_of_line(line_in_turn(turn, 2));
    [[unroll]] for (uint turn = 0; turn < COLUMN_TURNS; turn++) {
        columns[turn] = column_of_line(line_in_turn(turn, 4)) + 16 * (THREAD % 4);
    }
    load_column_factors(round_count() * STRETCH_PIECES * 16);
    multiply_part();
    finish_register_tile();
}
