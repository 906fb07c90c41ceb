// Attention on matrix units for a few rows, at the speed of memory. The warps hold the same rows, stream different
// cells straight into their registers, and join their sums at the end.
#pragma variants EMULATED
#include "lib/kernel.glsl"

const uint BLOCKS = 1;
#include "attention/patches.glsl"

// F16, Q8_0 or Q4_0.
layout(constant_id = 10) const uint KEY_TYPE = TYPE_F16;
layout(constant_id = 11) const uint VALUE_TYPE = TYPE_F16;
// Whether queries and keys are too long for the registers. Then queries lie in `exchange`, and nothing is loaded early.
layout(constant_id = 12) const bool LONG_KEYS = false;
// The bytes between the new tokens' cell numbers; zero if their keys and values are in the cache already.
layout(constant_id = 13) const uint ARRIVAL_STRIDE = 0;
// Whether the queries, and any new keys and values, are handed over.
layout(constant_id = 14) const bool INPUTS_HANDED_OVER = false;

const uint STEP_CELLS = 16 * WARPS;

const uint QUERY_SLOTS = LONG_KEYS ? 2 * KEY_PATCHES * 32 : 0;

// In the end, two patches of every warp's sums.
shared uvec4 exchange[QUERY_SLOTS > 8 * THREADS ? QUERY_SLOTS : 8 * THREADS];
shared vec2 warp_totals[16 * WARPS];

// If LISTED, the places of the next cells that the warp loads, one to a lane.
uint next_places;
uint key_places[2];
uvec4 held_keys[KEY_PATCHES][2];
uvec2 held_values[VALUE_PATCHES][4];

uvec4 query_matrix(uint n, uint j) { return LONG_KEYS ? exchange[32 * (2 * n + j) + LANE] : queries[n][j]; }

uvec4 key_matrices(uint block, uint n, uint j) {
    return LONG_KEYS ? load_key(KEY_TYPE, key_places[j], n) : held_keys[n][j];
}

uvec4 value_matrices(uint block, uint n, uint j) { return by_element(held_values[n], j); }

void look_ahead(uint first_cell) {
    if (LISTED) next_places = place_of(job, first_cell + LANE);
}

uint nth_place(uint first_cell, uint n) { return LISTED ? warp_shuffle(next_places, n) : first_cell + n; }

void load_keys(uint first_cell) {
    [[unroll]] for (uint j = 0; j < 2; j++) key_places[j] = nth_place(first_cell, key_cell(j));
    if (!LONG_KEYS) [[unroll]] for (uint n = 0; n < KEY_PATCHES; n++) [[unroll]] for (uint j = 0; j < 2; j++) {
        held_keys[n][j] = load_key(KEY_TYPE, key_places[j], n);
    }
}

// In turns, or else the compiler would load all of a key first, and spill it.
void multiply_long_keys() {
    const uint TURN_PATCHES = 4, LEFT_OVER = KEY_PATCHES % TURN_PATCHES, IN_TURNS = KEY_PATCHES - LEFT_OVER;
    [[dont_unroll]] for (uint first = 0; first < IN_TURNS; first += TURN_PATCHES) {
        UNROLLED for (uint i = 0; i < 2 * TURN_PATCHES; i++) multiply_patch(first + i / 2, i % 2);
    }
    UNROLLED for (uint i = 0; i < 2 * LEFT_OVER; i++) multiply_patch(IN_TURNS + i / 2, i % 2);
    take_scores();
}

void load_values(uint first_cell) {
    uint places[4];
    [[unroll]] for (uint i = 0; i < 4; i++) places[i] = nth_place(first_cell, value_cell(i));
    [[unroll]] for (uint n = 0; n < VALUE_PATCHES; n++) [[unroll]] for (uint i = 0; i < 4; i++) {
        held_values[n][i] = load_value(VALUE_TYPE, places[i], n);
    }
    look_ahead(first_cell + STEP_CELLS);
}

// A cell that no row sees may hold NaN, which a weight of zero would not remove.
void clear_unseen_values() {
    uvec2 seen = mask_halves[0][0] ^ MASKED_PAIR | mask_halves[0][1] ^ MASKED_PAIR;
    uint live = 0;
    [[unroll]] for (uint i = 0; i < 4; i++) live |= uint((seen[i / 2] & 0xffffu << 16 * (i % 2)) != 0) << i;
    live = warp_or(live << 4 * SEAT);
    [[unroll]] for (uint n = 0; n < VALUE_PATCHES; n++) [[unroll]] for (uint i = 0; i < 4; i++) {
        if ((live >> value_cell(i) & 1) == 0) held_values[n][i] = uvec2(0);
    }
}

void attend(Cells cells) {
    [[dont_unroll]] for (uint start = cells.first; start < cells.end; start += STEP_CELLS) {
        uint first = start + 16 * WARP;
        if (warp_agrees(first >= cells.end)) break;
        bool masked = !warp_agrees(first >= cells.first_plain && first + 16 <= cells.end_plain);
        if (masked) load_mask(first, cells.end);
        load_keys(first);
        if (LONG_KEYS) multiply_long_keys();
        load_values(first);
        if (!LONG_KEYS) multiply_keys();
        if (masked) apply_mask();
        raise_bases(top_scores());
        weigh();
        if (masked) clear_unseen_values();
        multiply_values();
    }
}

// A warp's 256 slots hold 16 rows of two patches.
void join_two_patches(uint first_patch) {
    if (first_patch >= VALUE_PATCHES) return;
    uint rows = min(row_count() - job.first_row, 16);
    if (first_patch > 0 || LONG_KEYS) barrier();
    [[unroll]] for (uint i = 0; i < 8; i++) {
        uint n = first_patch + i / 4, row = QUAD + 8 * (i / 2 % 2), slot = 16 * row + i / 4 * 8 + 2 * SEAT + i % 2;
        if (n < VALUE_PATCHES && row < rows) {
            exchange[256 * WARP + (slot ^ row % 2)] = floatBitsToUint(PATCH_SUMS(n % VALUE_PATCHES, i % 4));
        }
    }
    barrier();
    [[dont_unroll]] for (uint slot = THREAD; slot < 16 * rows; slot += THREADS) {
        uint row = slot / 16, element = first_patch * 32 + slot % 16 * 4;
        float top = NO_SCORE, total = 0;
        vec4 values = vec4(0);
        [[unroll]] for (uint warp = 0; warp < WARPS; warp++) top = max(top, warp_totals[16 * warp + row].x);
        [[unroll]] for (uint warp = 0; warp < WARPS; warp++) {
            float fade = exp2(warp_totals[16 * warp + row].x - top);
            total += fade * warp_totals[16 * warp + row].y;
            values += fade * uintBitsToFloat(exchange[256 * warp + (slot ^ row % 2)]);
        }
        if (element < 32 * VALUE_PATCHES) {
            store_part(job, row, job.slice * VALUE_PATCHES * 32 + element, values, top, total);
        }
    }
}

void join_warps() {
    vec4 own = vec4(bases, cluster_sum(totals, 4));
    if (SEAT < 2) warp_totals[16 * WARP + QUAD + 8 * SEAT] = SEAT == 0 ? own.xz : own.yw;
    // Spelled out, or else the sums of eight patches end up in memory.
    join_two_patches(0);
    join_two_patches(2);
    join_two_patches(4);
    join_two_patches(6);
}

// Brings the first step's cells into the device's cache while the queries are still being made.
void touch_cells(Cells cells) {
    const uint BYTES = 64 * max(KEY_PATCHES, VALUE_PATCHES);
    uint cell = cells.first + THREAD / 2, place = place_of(job, cell), unused;
    if (cell < cells.end) [[dont_unroll]] for (uint offset = 64 * (THREAD % 2); offset < BYTES; offset += 128) {
        Address key = cell_address(args.keys, key_head, place), value = cell_address(args.values, value_head, place);
        if (offset < 2 * KEY_SIZE) unused = HandedU32(key + offset).v;
        if (offset < 2 * VALUE_SIZE / SLICES) unused = HandedU32(value + offset).v;
    }
}

// The warps take the left matrices in turn.
void share_queries() {
    const uint TURNS = (2 * KEY_PATCHES + WARPS - 1) / WARPS;
    vec4 fours[TURNS][2];
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) [[unroll]] for (uint which = 0; which < 2; which++) {
        uint i = turn * WARPS + WARP;
        fours[turn][which] = i < 2 * KEY_PATCHES ? glimpse_query(INPUTS_HANDED_OVER, which, i) : vec4(0);
    }
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        uint i = turn * WARPS + WARP;
        vec4 first = await_again(INPUTS_HANDED_OVER, query_address(0, i), fours[turn][0]);
        vec4 second = await_again(INPUTS_HANDED_OVER, query_address(1, i), fours[turn][1]);
        if (i < 2 * KEY_PATCHES) exchange[32 * i + LANE] = scaled_halves(first, second);
    }
    barrier();
}

// Every workgroup stores its head's new keys and values itself, so none depends on another, nor on a barrier.
void store_arrivals() {
    const uint FOURS = (KEY_SIZE + VALUE_SIZE) / 4;
    uint tokens = args.queries.count * (LISTED ? args.shared_batches.value : 1);
    [[dont_unroll]] for (uint item = THREAD; item < tokens * FOURS; item += THREADS) {
        uint token = item / FOURS, element = item % FOURS * 4;
        bool is_key = element < KEY_SIZE;
        Arrivals arrivals = is_key ? args.new_keys : args.new_values;
        Rows cache = is_key ? args.keys : args.values;
        if (!is_key) element -= KEY_SIZE;
        uint cell = U32(advance(arrivals.cells, token, ARRIVAL_STRIDE)).v;
        uint head = token * CACHE_HEADS + job.matrix.x;
        Address at = advance(arrivals.at, head * (is_key ? KEY_SIZE : VALUE_SIZE) + element, 4);
        vec4 four = await_again(INPUTS_HANDED_OVER, at, glimpse(INPUTS_HANDED_OVER, at));
        if (cell < args.cache_cells) F16x4(row_address(cache, uvec3(cell, job.matrix)) + 2 * element).v = f16vec4(four);
    }
    groupMemoryBarrier();
    barrier();
}

void main() {
    start_job(16, VALUE_TYPE);
    if (!INPUTS_HANDED_OVER && !LONG_KEYS) glimpse_queries(false);
    Cells cells = cells_of(job, 16, 16);
    look_ahead(cells.first + 16 * WARP);
    if (INPUTS_HANDED_OVER) touch_cells(cells);
    if (LONG_KEYS) {
        share_queries();
    } else {
        if (INPUTS_HANDED_OVER) while (must_wait(glimpse_queries(true))) {}
        convert_queries();
    }
    if (ARRIVAL_STRIDE != 0) store_arrivals();
    clear_sums();
    attend(cells);
    join_warps();
}
