// Attention for a few rows, at the speed of memory. A *team* of invocations shares each key and value between its
// members, eight elements at a time, and takes four cells a step. Teams keep their own sums until the end.
#include "lib/kernel.glsl"
#include "attention/portable.glsl"

layout(constant_id = 11) const uint ROWS = 4;
layout(constant_id = 12) const uint TEAM_SIZE = 16;

const uint OWN_KEYS = (KEY_SIZE / 8 + TEAM_SIZE - 1) / TEAM_SIZE;
const uint OWN_VALUES = (VALUE_SIZE / 8 + TEAM_SIZE - 1) / TEAM_SIZE;
const uint STEP_CELLS = THREADS / TEAM_SIZE * 4, ROW_FOURS = VALUE_SIZE / 4;

shared vec4 subgroup_sums[SUBGROUPS][ROWS * ROW_FOURS];
// The largest score, and the sum of the weights.
shared vec2 subgroup_totals[SUBGROUPS][ROWS];

mat2x4 queries[ROWS][OWN_KEYS], sums[ROWS][OWN_VALUES];
float largest[ROWS], totals[ROWS];

uint own_eight(uint i) { return i * TEAM_SIZE + THREAD % TEAM_SIZE; }

// Turns each row's products into weights, and fades its earlier sums to match.
void weigh(inout vec4 products[ROWS], vec4 biases[ROWS]) {
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        vec4 whole = vec4(cluster_sum(products[row].xy, TEAM_SIZE), cluster_sum(products[row].zw, TEAM_SIZE));
        vec4 scores = scores_of(whole, biases[row]);
        float fade = raise_largest(largest[row], largest_of(scores));
        products[row] = exp2(scores - largest[row]);
        totals[row] = totals[row] * fade + dot(products[row], vec4(1));
        [[unroll]] for (uint i = 0; i < OWN_VALUES; i++) sums[row][i] *= fade;
    }
}

void attend(Cells cells, uint step_first) {
    uint first = step_first + THREAD / TEAM_SIZE * 4;
    Eight keys[4][OWN_KEYS], values[4][OWN_VALUES];
    [[unroll]] for (uint cell = 0; cell < 4; cell++) {
        [[unroll]] for (uint i = 0; i < OWN_KEYS; i++) keys[cell][i] = load_key(first + cell, own_eight(i));
        [[unroll]] for (uint i = 0; i < OWN_VALUES; i++) values[cell][i] = load_value(first + cell, own_eight(i));
    }
    vec4 weights[ROWS], biases[ROWS], highest_bias = vec4(-INFINITY);
    [[unroll]] for (uint row = 0; row < ROWS; row++) weights[row] = biases[row] = vec4(0);
    if (needs_mask(cells, step_first, STEP_CELLS)) {
        [[unroll]] for (uint row = 0; row < ROWS; row++) biases[row] = load_biases(row, first, cells.end);
    }

    [[unroll]] for (uint cell = 0; cell < 4; cell++) [[unroll]] for (uint i = 0; i < OWN_KEYS; i++) {
        mat2x4 key = widen(KEY_TYPE, keys[cell][i]);
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            weights[row][cell] += dot(key[0], queries[row][i][0]) + dot(key[1], queries[row][i][1]);
        }
    }
    weigh(weights, biases);
    [[unroll]] for (uint row = 0; row < ROWS; row++) highest_bias = max(highest_bias, biases[row]);
    [[unroll]] for (uint cell = 0; cell < 4; cell++) [[unroll]] for (uint i = 0; i < OWN_VALUES; i++) {
        mat2x4 value = widen(VALUE_TYPE, highest_bias[cell] == -INFINITY ? ZEROS : values[cell][i]);
        [[unroll]] for (uint row = 0; row < ROWS; row++) sums[row][i] += weights[row][cell] * value;
    }
}

// Over the same member of each of the subgroup's teams.
vec4 sum_over_teams(vec4 four) {
    [[unroll]] for (uint step = TEAM_SIZE; step < SUBGROUP_SIZE; step *= 2) four += subgroupShuffleXor(four, step);
    return four;
}

void join_teams() {
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        float fade = raise_largest(largest[row], subgroupMax(largest[row]));
        float total = sum_over_teams(vec4(totals[row] * fade)).x;
        if (gl_SubgroupInvocationID == 0) subgroup_totals[gl_SubgroupID][row] = vec2(largest[row], total);
        [[unroll]] for (uint i = 0; i < 2 * OWN_VALUES; i++) {
            vec4 four = sum_over_teams(sums[row][i / 2][i % 2] * fade);
            uint n = 2 * own_eight(i / 2) + i % 2;
            bool stores = gl_SubgroupInvocationID < TEAM_SIZE && n < ROW_FOURS;
            if (stores) subgroup_sums[gl_SubgroupID][row * ROW_FOURS + n] = four;
        }
    }
}

void join_subgroups() {
    for (uint n = THREAD; n < ROWS * ROW_FOURS; n += THREADS) {
        uint row = n / ROW_FOURS;
        float top = NO_SCORE, total = 0;
        vec4 four = vec4(0);
        [[unroll]] for (uint i = 0; i < SUBGROUPS; i++) top = max(top, subgroup_totals[i][row].x);
        [[unroll]] for (uint i = 0; i < SUBGROUPS; i++) {
            float fade = exp2(subgroup_totals[i][row].x - top);
            total += fade * subgroup_totals[i][row].y;
            four += fade * subgroup_sums[i][n];
        }
        store_part(job, row, n % ROW_FOURS * 4, four, top, total);
    }
}

void main() {
    start_job(1, ROWS);
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        [[unroll]] for (uint i = 0; i < OWN_KEYS; i++) {
            queries[row][i] = scaled_query(load_query(row, own_eight(i)), own_eight(i));
        }
        [[unroll]] for (uint i = 0; i < OWN_VALUES; i++) sums[row][i] = mat2x4(0);
        largest[row] = NO_SCORE;
        totals[row] = 0;
    }
    Cells cells = cells_of(job, ROWS, STEP_CELLS);
    [[dont_unroll]] for (uint first = cells.first; first < cells.end; first += STEP_CELLS) attend(cells, first);
    join_teams();
    barrier();
    join_subgroups();
}
