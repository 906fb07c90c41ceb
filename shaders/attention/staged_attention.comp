// Attention on matrix units for many rows. The warps hold different rows, and share the cells of an f16 cache through
// shared memory, a *step* at a time, while the next step's are on their way. A step multiplies its own keys and the
// values of the step before, so that the matrix units have work while scores become weights.
#pragma variants EMULATED
#include "lib/kernel.glsl"

layout(constant_id = 10) const uint BLOCKS = 2;
#include "attention/patches.glsl"

const uint TILE_ROWS = 16 * WARPS, STEP_CELLS = 16 * BLOCKS;
const uint STEP_KEYS = BLOCKS * KEY_PATCHES, STEP_VALUES = BLOCKS * VALUE_PATCHES;
const uint HELD_KEYS = (STEP_KEYS + WARPS - 1) / WARPS, HELD_VALUES = (STEP_VALUES + WARPS - 1) / WARPS;
const uint STAGE_SLOTS = (STEP_KEYS + STEP_VALUES) * 2 * WARP_SIZE;

shared uvec4 staged[2 * STAGE_SLOTS];
// Where the current step lies in it.
uint side;
uvec4 held_keys[HELD_KEYS][2];
uvec2 held_values[HELD_VALUES][4];

uint staged_slot(uint number, uint j) { return side + (2 * number + j) * WARP_SIZE + LANE; }

uvec4 query_matrix(uint n, uint j) { return queries[n][j]; }

uvec4 key_matrices(uint block, uint n, uint j) { return staged[staged_slot(block * KEY_PATCHES + n, j)]; }

uvec4 value_matrices(uint block, uint n, uint j) {
    return staged[staged_slot(STEP_KEYS + block * VALUE_PATCHES + n, j)];
}

// The number, among a step's `patches`, of the nth that this warp loads. Spare warps repeat others' work.
uint held_patch(uint n, uint patches) { return (n * WARPS + WARP) % patches; }

uint held_value_cell(uint n, uint i) { return held_patch(n, STEP_VALUES) / VALUE_PATCHES * 16 + value_cell(i); }

void load_keys(uint first_cell) {
    [[unroll]] for (uint n = 0; n < HELD_KEYS; n++) [[unroll]] for (uint j = 0; j < 2; j++) {
        uint number = held_patch(n, STEP_KEYS), cell = first_cell + number / KEY_PATCHES * 16 + key_cell(j);
        held_keys[n][j] = load_key(TYPE_F16, place_of(job, cell), number % KEY_PATCHES);
    }
}

void load_values(uint first_cell) {
    [[unroll]] for (uint n = 0; n < HELD_VALUES; n++) [[unroll]] for (uint i = 0; i < 4; i++) {
        uint place = place_of(job, first_cell + held_value_cell(n, i));
        held_values[n][i] = load_value(TYPE_F16, place, held_patch(n, STEP_VALUES) % VALUE_PATCHES);
    }
}

void stage_cells() {
    side = STAGE_SLOTS - side;
    [[unroll]] for (uint j = 0; j < 2; j++) {
        [[unroll]] for (uint n = 0; n < HELD_KEYS; n++) {
            staged[staged_slot(held_patch(n, STEP_KEYS), j)] = held_keys[n][j];
        }
        [[unroll]] for (uint n = 0; n < HELD_VALUES; n++) {
            staged[staged_slot(STEP_KEYS + held_patch(n, STEP_VALUES), j)] = by_element(held_values[n], j);
        }
    }
}

// A cell that no row sees may hold NaN, which a weight of zero would not remove. That is rare, so the search is slow.
void clear_unseen_values(uint first_cell, uint end_cell) {
    uvec2 carries = uvec2(0);
    [[unroll]] for (uint i = 0; i < 4 * HELD_VALUES; i++) {
        // Only an exponent of all ones carries into the sign.
        carries |= (held_values[i / 4][i % 4] & 0x7c007c00u) + 0x04000400u;
    }
    if (((carries.x | carries.y) & 0x80008000u) == 0) return;
    uint seen = 0;
    [[dont_unroll]] for (uint item = 0; item < 4 * HELD_VALUES * TILE_ROWS; item++) {
        uint i = item / TILE_ROWS, cell = first_cell + held_value_cell(i / 4, i % 4);
        seen |= uint(mask_at(mask_row(query_index(job, item % TILE_ROWS)), cell, end_cell) != -INFINITY) << i;
    }
    [[unroll]] for (uint i = 0; i < 4 * HELD_VALUES; i++) {
        if ((seen >> i & 1) == 0) held_values[i / 4][i % 4] = uvec2(0);
    }
}

// Weights of up to 2^HEADROOM do no harm, so bases seldom move.
const float HEADROOM = 8;

// Loads are unconditional, since compilers shuffle the registers of one that may not happen.
void take_step(bool masked, uint first, uint end_cell) {
    if (masked) clear_unseen_values(first - STEP_CELLS, end_cell);
    stage_cells();
    if (masked) load_mask(first, end_cell);
    load_keys(first + STEP_CELLS);
    load_values(first);
    barrier();
    weigh();
    multiply_keys();
    multiply_values();
    if (masked) apply_mask();
    vec2 top = top_scores();
    if (subgroupAny(max(top.x - bases.x, top.y - bases.y) > HEADROOM)) raise_bases(top);
}

void attend(Cells cells) {
    side = 0;
    [[unroll]] for (uint i = 0; i < 2 * BLOCKS; i++) scores[i / 2][i % 2] = vec4(-INFINITY);
    uint first = cells.first, end = cells.end + STEP_CELLS, end_plain = min(cells.end_plain, cells.end);
    uint first_plain = cells.first_plain <= first ? 0 : min(cells.first_plain, cells.end) + STEP_CELLS;
    // A loop of their own spares the steps that need no mask its registers and branches.
    [[dont_unroll]] for (; first < first_plain; first += STEP_CELLS) take_step(true, first, cells.end);
    [[dont_unroll]] for (; first + STEP_CELLS <= end_plain; first += STEP_CELLS) take_step(false, first, cells.end);
    [[dont_unroll]] for (; first < end; first += STEP_CELLS) take_step(true, first, cells.end);
}

void store_rows() {
    totals = cluster_sum(totals, 4);
    [[unroll]] for (uint n = 0; n < VALUE_PATCHES; n++) [[unroll]] for (uint i = 0; i < 4; i++) {
        uint element = (job.slice * VALUE_PATCHES + n) * 32 + 8 * SEAT + 4 * (i % 2);
        store_part(job, first_row + QUAD + 8 * (i / 2), element, PATCH_SUMS(n, i), bases[i / 2], totals[i / 2]);
    }
}

void main() {
    start_job(TILE_ROWS, TYPE_F16);
    glimpse_queries(false);
    Cells cells = cells_of(job, TILE_ROWS, STEP_CELLS);
    load_keys(cells.first);
    [[unroll]] for (uint i = 0; i < 4 * HELD_VALUES; i++) held_values[i / 4][i % 4] = uvec2(0);
    convert_queries();
    clear_sums();
    attend(cells);
    store_rows();
}
