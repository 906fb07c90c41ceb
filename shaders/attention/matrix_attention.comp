// Attention for many rows over an f16 cache, on matrix units of unknown layout. The workgroup shares each step's keys
// and values. A subgroup holds M rows, and passes their scores through shared memory to weigh them: there a *team* of
// its invocations takes a row, and each member OWN_CELLS of the cells.
#pragma variants ROLLED
#include "lib/kernel.glsl"
#include "lib/turns.glsl"
#include "attention/portable.glsl"

layout(constant_id = 11) const uint M = 16;
layout(constant_id = 12) const uint N = 16;
layout(constant_id = 13) const uint K = 16;
layout(constant_id = 14) const uint STEP_CELLS = 32;
// Wider values are cut into slices, each with its own workgroups.
layout(constant_id = 15) const uint SLICE_SIZE = 128;

#include "lib/matrices.glsl"
#include "attention/seen_cells.glsl"

const uint TILE_ROWS = SUBGROUPS * M, TEAM_SIZE = SUBGROUP_SIZE / M, OWN_CELLS = STEP_CELLS / TEAM_SIZE;
const uint KEY_BLOCKS = (KEY_SIZE + K - 1) / K, VALUE_BLOCKS = SLICE_SIZE / N, CELL_BLOCKS = STEP_CELLS / N;
const uint SLICES = (VALUE_SIZE + SLICE_SIZE - 1) / SLICE_SIZE;
// In 16 bytes. Lines have an odd length, so that neighbours start in different banks.
const uint KEY_EIGHTS = KEY_BLOCKS * K / 8, KEY_LINE = KEY_EIGHTS | 1;
const uint VALUE_EIGHTS = SLICE_SIZE / 8, VALUE_LINE = VALUE_EIGHTS | 1;
const uint SCORE_LINE = STEP_CELLS / 4 + 1, WEIGHT_LINE = STEP_CELLS / 8 + 1;
const uint KEY_TURNS = TURNS(STEP_CELLS * KEY_EIGHTS, 1), VALUE_TURNS = TURNS(STEP_CELLS * VALUE_EIGHTS, 1);

shared uvec4 keys[STEP_CELLS * KEY_LINE];
shared uvec4 values[STEP_CELLS * VALUE_LINE];
// These two also carry the queries in, and the fades and the results out.
shared vec4 scores[TILE_ROWS * SCORE_LINE];
shared uvec4 weights[TILE_ROWS * WEIGHT_LINE];

#if ROLLED
#define FOR_EACH(function, count) for (uint n = 0; n < hidden(count); n++) function(n);
#else
#define FOR_EACH SPELL_OUT
#endif

#define FIRST_ROW (gl_SubgroupID * M)
#define OWN_ROW (FIRST_ROW + gl_SubgroupInvocationID / TEAM_SIZE)
#define OWN_CELL (gl_SubgroupInvocationID % TEAM_SIZE * OWN_CELLS)
#define OWN_SCORES(n) scores[OWN_ROW * SCORE_LINE + OWN_CELL / 4 + (n)]
#define OWN_WEIGHTS(n) weights[OWN_ROW * WEIGHT_LINE + OWN_CELL / 8 + (n)]

Eight held_keys[KEY_TURNS], held_values[VALUE_TURNS];
Left queries[KEY_BLOCKS], step_weights[STEP_CELLS / K];
Sums products[CELL_BLOCKS], fades, sums[VALUE_BLOCKS];
vec4 biases[OWN_CELLS / 4];
float largest, total;

const uint PASS_BLOCKS = STEP_CELLS / K, PASSES = (KEY_BLOCKS + PASS_BLOCKS - 1) / PASS_BLOCKS;
uvec4 query_halves[PASSES][OWN_CELLS / 8];

void convert_queries(uint pass) {
    [[unroll]] for (uint i = 0; i < OWN_CELLS / 8; i++) {
        uint n = (pass * STEP_CELLS + OWN_CELL) / 8 + i;
        mat2x4 query = scaled_query(load_query(OWN_ROW, n), n);
        query_halves[pass][i] = to_halves(query[0], query[1]);
    }
}

void take_queries(uint block) {
    if (block % PASS_BLOCKS == 0) {
        subgroup_barrier();
        [[unroll]] for (uint i = 0; i < OWN_CELLS / 8; i++) OWN_WEIGHTS(i) = query_halves[block / PASS_BLOCKS][i];
        subgroup_barrier();
    }
    coopMatLoad(queries[block], weights, FIRST_ROW * WEIGHT_LINE + block % PASS_BLOCKS * (K / 8), WEIGHT_LINE, BY_ROWS);
}

void load_cells(uint first) {
    [[unroll]] for (uint turn = 0; turn < KEY_TURNS; turn++) {
        uint n = line_in_turn(turn, 1);
        held_keys[turn] = load_key(first + n / KEY_EIGHTS, n % KEY_EIGHTS);
    }
    [[unroll]] for (uint turn = 0; turn < VALUE_TURNS; turn++) {
        uint n = line_in_turn(turn, 1);
        held_values[turn] = load_value(first + n / VALUE_EIGHTS, job.slice * VALUE_EIGHTS + n % VALUE_EIGHTS);
    }
}

void stage_cells(bool masked, uint first) {
    [[unroll]] for (uint turn = 0; turn < KEY_TURNS; turn++) {
        uint n = line_in_turn(turn, 1), cell = n / KEY_EIGHTS;
        if (is_among(n, STEP_CELLS * KEY_EIGHTS, 1)) keys[cell * KEY_LINE + n % KEY_EIGHTS] = held_keys[turn].low;
    }
    [[unroll]] for (uint turn = 0; turn < VALUE_TURNS; turn++) {
        uint n = line_in_turn(turn, 1), cell = n / VALUE_EIGHTS;
        if (!is_among(n, STEP_CELLS * VALUE_EIGHTS, 1)) continue;
        values[cell * VALUE_LINE + n % VALUE_EIGHTS] = cleared_if_unseen(held_values[turn], masked, first, cell).low;
    }
}

void multiply_key_block(uint block) {
    [[unroll]] for (uint j = 0; j < CELL_BLOCKS; j++) {
        Right right;
        coopMatLoad(right, keys, j * N * KEY_LINE + block * (K / 8), KEY_LINE, BY_COLUMNS);
        products[j] = coopMatMulAdd(queries[block], right, products[j]);
    }
}

void multiply_keys() {
    [[unroll]] for (uint j = 0; j < CELL_BLOCKS; j++) products[j] = Sums(0);
    FOR_EACH(multiply_key_block, KEY_BLOCKS)
    [[unroll]] for (uint j = 0; j < CELL_BLOCKS; j++) {
        coopMatStore(products[j], scores, FIRST_ROW * SCORE_LINE + j * (N / 4), SCORE_LINE, BY_ROWS);
    }
    subgroup_barrier();
}

void clear_sums(uint j) { sums[j] = Sums(0); }

void fade_sums(uint j) { sums[j] = sums[j] * fades; }

// Turns the scores into weights, and fades the earlier sums to match.
void weigh() {
    vec4 own[OWN_CELLS / 4];
    float top = NO_SCORE;
    [[unroll]] for (uint i = 0; i < OWN_CELLS / 4; i++) {
        own[i] = scores_of(OWN_SCORES(i), biases[i]);
        top = max(top, largest_of(own[i]));
    }
    float fade = raise_largest(largest, cluster_max(top, TEAM_SIZE));
    total *= fade;
    [[unroll]] for (uint i = 0; i < OWN_CELLS / 8; i++) {
        vec4 low = exp2(own[2 * i] - largest), high = exp2(own[2 * i + 1] - largest);
        total += dot(low + high, vec4(1));
        OWN_WEIGHTS(i) = to_halves(low, high);
    }
    [[unroll]] for (uint i = 0; i < (OWN_CELLS < N ? OWN_CELLS : N) / 4; i++) OWN_SCORES(i) = vec4(fade);
    subgroup_barrier();
    // The largest scores soon stop growing.
    if (subgroupAll(fade == 1)) return;
    coopMatLoad(fades, scores, FIRST_ROW * SCORE_LINE, SCORE_LINE, BY_ROWS);
    FOR_EACH(fade_sums, VALUE_BLOCKS)
}

void multiply_value_block(uint j) {
    [[unroll]] for (uint block = 0; block < STEP_CELLS / K; block++) {
        Right right;
        coopMatLoad(right, values, block * K * VALUE_LINE + j * (N / 8), VALUE_LINE, BY_ROWS);
        sums[j] = coopMatMulAdd(step_weights[block], right, sums[j]);
    }
}

void multiply_values() {
    [[unroll]] for (uint block = 0; block < STEP_CELLS / K; block++) {
        coopMatLoad(step_weights[block], weights, FIRST_ROW * WEIGHT_LINE + block * (K / 8), WEIGHT_LINE, BY_ROWS);
    }
    FOR_EACH(multiply_value_block, VALUE_BLOCKS)
}

void attend(Cells cells, uint first) {
    bool masked = needs_mask(cells, first, STEP_CELLS);
    [[unroll]] for (uint i = 0; i < OWN_CELLS / 4; i++) biases[i] = vec4(0);
    if (masked) {
        [[unroll]] for (uint i = 0; i < OWN_CELLS / 4; i++) {
            biases[i] = load_biases(OWN_ROW, first + OWN_CELL + 4 * i, cells.end);
        }
        [[unroll]] for (uint i = 0; i < OWN_CELLS / 4; i++) note_seen(first, OWN_CELL + 4 * i, biases[i]);
    }
    barrier();
    stage_cells(masked, first);
    load_cells(first + STEP_CELLS);
    barrier();
    multiply_keys();
    weigh();
    multiply_values();
}

void store_block(uint j) {
    subgroup_barrier();
    coopMatStore(sums[j], scores, FIRST_ROW * SCORE_LINE, SCORE_LINE, BY_ROWS);
    subgroup_barrier();
    [[dont_unroll]] for (uint n = gl_SubgroupInvocationID % TEAM_SIZE; n < N / 4; n += TEAM_SIZE) {
        uint first = job.slice * SLICE_SIZE + j * N + 4 * n;
        store_part(job, OWN_ROW, first, scores[OWN_ROW * SCORE_LINE + n], largest, total);
    }
}

void main() {
    start_job(SLICES, TILE_ROWS);
    forget_seen_cells();
    Cells cells = cells_of(job, TILE_ROWS, STEP_CELLS);
    load_cells(cells.first);
    FOR_EACH(convert_queries, PASSES)
    FOR_EACH(take_queries, KEY_BLOCKS)
    FOR_EACH(clear_sums, VALUE_BLOCKS)
    largest = NO_SCORE;
    total = 0;
    barrier();
    [[dont_unroll]] for (uint first = cells.first; first < cells.end; first += STEP_CELLS) attend(cells, first);
    total = cluster_sum(total, TEAM_SIZE);
    FOR_EACH(store_block, VALUE_BLOCKS)
}
