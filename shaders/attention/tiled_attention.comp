// Attention for many rows, in f32 without matrix units: two tiled products in turn, whose operands pass through shared
// memory in *chunks* while the next are on their way. A *team* of invocations shares OWN_ROWS rows. Each member scores
// four cells of a step, and then sums OWN_FOURS times four elements of the values.
#include "lib/kernel.glsl"
#include "lib/turns.glsl"
#include "attention/portable.glsl"

layout(constant_id = 11) const uint TEAM_SIZE = 16;
layout(constant_id = 12) const uint OWN_ROWS = 8;
// Wider values are cut into slices, each with its own workgroups.
layout(constant_id = 13) const uint OWN_FOURS = 2;

const uint TEAMS = THREADS / TEAM_SIZE, TILE_ROWS = TEAMS * OWN_ROWS, STEP_CELLS = 4 * TEAM_SIZE;
const uint SLICE_FOURS = OWN_FOURS * TEAM_SIZE, SLICES = (VALUE_SIZE / 4 + SLICE_FOURS - 1) / SLICE_FOURS;
#define MEMBER (THREAD % TEAM_SIZE)

#include "attention/seen_cells.glsl"

// A chunk of keys and queries is 32 elements of each, in padded lines. One of values is a quarter of the cells.
const uint KEY_CHUNKS = (KEY_SIZE + 31) / 32, LINE = 9, KEY_SLOTS = (STEP_CELLS + TILE_ROWS) * LINE;
const uint VALUE_EIGHTS = SLICE_FOURS / 2, VALUE_SLOTS = TEAM_SIZE * SLICE_FOURS;
const uint KEY_TURNS = TURNS(STEP_CELLS, 4), QUERY_TURNS = TURNS(TILE_ROWS, 4);
const uint VALUE_TURNS = TURNS(TEAM_SIZE, VALUE_EIGHTS);

shared vec4 staged[KEY_SLOTS > VALUE_SLOTS ? KEY_SLOTS : VALUE_SLOTS];
shared vec4 weights[TILE_ROWS][TEAM_SIZE + 1];

Eight held_keys[KEY_TURNS], held_queries[QUERY_TURNS], held_values[VALUE_TURNS];
vec4 products[OWN_ROWS], sums[OWN_ROWS][OWN_FOURS];
float largest[OWN_ROWS], totals[OWN_ROWS];

uint own_row(uint i) { return THREAD / TEAM_SIZE + i * TEAMS; }

void stage_eight(uint slot, mat2x4 eight) {
    staged[slot] = eight[0];
    staged[slot + 1] = eight[1];
}

// A member's four cells lie TEAM_SIZE lines apart, so that a team reads neighbouring lines.
void load_keys(uint first, uint chunk) {
    [[unroll]] for (uint turn = 0; turn < KEY_TURNS; turn++) {
        uint line = line_in_turn(turn, 4);
        held_keys[turn] = load_key(first + line % TEAM_SIZE * 4 + line / TEAM_SIZE, 4 * chunk + THREAD % 4);
    }
    [[unroll]] for (uint turn = 0; turn < QUERY_TURNS; turn++) {
        held_queries[turn] = load_query(line_in_turn(turn, 4), 4 * chunk + THREAD % 4);
    }
}

void stage_keys(uint chunk) {
    [[unroll]] for (uint turn = 0; turn < KEY_TURNS; turn++) {
        uint line = line_in_turn(turn, 4);
        if (is_among(line, STEP_CELLS, 4)) stage_eight(line * LINE + THREAD % 4 * 2, widen(KEY_TYPE, held_keys[turn]));
    }
    [[unroll]] for (uint turn = 0; turn < QUERY_TURNS; turn++) {
        uint line = line_in_turn(turn, 4);
        mat2x4 query = scaled_query(held_queries[turn], 4 * chunk + THREAD % 4);
        if (is_among(line, TILE_ROWS, 4)) stage_eight((STEP_CELLS + line) * LINE + THREAD % 4 * 2, query);
    }
}

void multiply_keys() {
    [[dont_unroll]] for (uint n = 0; n < 8; n++) {
        mat4 keys;
        [[unroll]] for (uint cell = 0; cell < 4; cell++) keys[cell] = staged[(MEMBER + cell * TEAM_SIZE) * LINE + n];
        keys = transpose(keys);
        [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
            vec4 query = staged[(STEP_CELLS + own_row(i)) * LINE + n];
            [[unroll]] for (uint k = 0; k < 4; k++) products[i] += keys[k] * query[k];
        }
    }
}

void weigh(bool masked, uint first, uint end_cell) {
    vec4 biases[OWN_ROWS], highest_bias = vec4(-INFINITY);
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) biases[i] = vec4(0);
    if (masked) {
        [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
            biases[i] = load_biases(own_row(i), first + 4 * MEMBER, end_cell);
            highest_bias = max(highest_bias, biases[i]);
        }
        note_seen(first, 4 * MEMBER, highest_bias);
    }
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
        vec4 scores = scores_of(products[i], biases[i]);
        float fade = raise_largest(largest[i], cluster_max(largest_of(scores), TEAM_SIZE));
        vec4 own_weights = exp2(scores - largest[i]);
        weights[own_row(i)][MEMBER] = own_weights;
        totals[i] = totals[i] * fade + dot(own_weights, vec4(1));
        [[unroll]] for (uint j = 0; j < OWN_FOURS; j++) sums[i][j] *= fade;
    }
}

void load_values(uint first) {
    [[unroll]] for (uint turn = 0; turn < VALUE_TURNS; turn++) {
        uint n = job.slice * VALUE_EIGHTS + THREAD % VALUE_EIGHTS;
        held_values[turn] = load_value(first + line_in_turn(turn, VALUE_EIGHTS), n);
    }
}

void stage_values(bool masked, uint first, uint chunk) {
    [[unroll]] for (uint turn = 0; turn < VALUE_TURNS; turn++) {
        uint line = line_in_turn(turn, VALUE_EIGHTS);
        if (!is_among(line, TEAM_SIZE, VALUE_EIGHTS)) continue;
        Eight value = cleared_if_unseen(held_values[turn], masked, first, chunk * TEAM_SIZE + line);
        stage_eight(line * SLICE_FOURS + THREAD % VALUE_EIGHTS * 2, widen(VALUE_TYPE, value));
    }
}

void multiply_values(uint chunk) {
    [[dont_unroll]] for (uint n = 0; n < TEAM_SIZE / 4; n++) {
        mat4 values[OWN_FOURS];
        [[unroll]] for (uint j = 0; j < OWN_FOURS; j++) [[unroll]] for (uint cell = 0; cell < 4; cell++) {
            values[j][cell] = staged[(4 * n + cell) * SLICE_FOURS + j * TEAM_SIZE + MEMBER];
        }
        [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
            vec4 four = weights[own_row(i)][chunk * (TEAM_SIZE / 4) + n];
            [[unroll]] for (uint cell = 0; cell < 4; cell++) {
                [[unroll]] for (uint j = 0; j < OWN_FOURS; j++) sums[i][j] += values[j][cell] * four[cell];
            }
        }
    }
}

void attend(Cells cells, uint first) {
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) products[i] = vec4(0);
    [[dont_unroll]] for (uint chunk = 0; chunk < KEY_CHUNKS; chunk++) {
        barrier();
        stage_keys(chunk);
        bool is_last = chunk + 1 == KEY_CHUNKS;
        load_keys(is_last ? first + STEP_CELLS : first, is_last ? 0 : chunk + 1);
        barrier();
        multiply_keys();
    }
    bool masked = needs_mask(cells, first, STEP_CELLS);
    weigh(masked, first, cells.end);
    [[dont_unroll]] for (uint chunk = 0; chunk < 4; chunk++) {
        barrier();
        stage_values(masked, first, chunk);
        load_values(first + (chunk + 1) * TEAM_SIZE);
        barrier();
        multiply_values(chunk);
    }
}

void main() {
    start_job(SLICES, TILE_ROWS);
    forget_seen_cells();
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
        largest[i] = NO_SCORE;
        totals[i] = 0;
        [[unroll]] for (uint j = 0; j < OWN_FOURS; j++) sums[i][j] = vec4(0);
    }
    Cells cells = cells_of(job, TILE_ROWS, STEP_CELLS);
    load_keys(cells.first, 0);
    load_values(cells.first);
    [[dont_unroll]] for (uint first = cells.first; first < cells.end; first += STEP_CELLS) attend(cells, first);

    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
        float total = cluster_sum(totals[i], TEAM_SIZE);
        [[unroll]] for (uint j = 0; j < OWN_FOURS; j++) {
            uint four = job.slice * SLICE_FOURS + j * TEAM_SIZE + MEMBER;
            store_part(job, own_row(i), 4 * four, sums[i][j], largest[i], total);
        }
    }
}
