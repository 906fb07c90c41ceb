// Attention on matrix units. A warp holds 16 rows, and takes cells in *blocks* of 16, each cut into
// *patches* of 32 elements. Within a block, a seat's cells are 4 * SEAT onwards.
//
// With many rows (STAGED) the warps hold different rows, and share the cells through shared memory. With few, they
// hold the same rows, stream different cells straight into their registers, and join their sums at the end.
#pragma variants EMULATED
#include "lib/kernel.glsl"
#include "lib/fragments.glsl"
#include "lib/reduce.glsl"
#include "attention/attention.glsl"
#include "attention/cache.glsl"

layout(constant_id = 9) const bool STAGED = false;
// The blocks in a warp's step: one or two.
layout(constant_id = 10) const uint BLOCKS = 1;
// Wide values are cut into slices of this many patches, each with its own workgroups.
layout(constant_id = 11) const uint VALUE_PATCHES = 4;
// F16, or if not STAGED also Q8_0 or Q4_0.
layout(constant_id = 12) const uint KEY_TYPE = TYPE_F16;
layout(constant_id = 13) const uint VALUE_TYPE = TYPE_F16;
// The bytes between the new tokens' cell numbers; zero if their keys and values are in the cache already.
layout(constant_id = 14) const uint ARRIVAL_STRIDE = 0;
// Whether the queries, and any new keys and values, are handed over.
layout(constant_id = 15) const bool INPUTS_HANDED_OVER = false;

const uint KEY_PATCHES = (KEY_SIZE + 31) / 32, SLICES = (VALUE_SIZE + 32 * VALUE_PATCHES - 1) / (32 * VALUE_PATCHES);
const uint TILE_ROWS = STAGED ? 16 * WARPS : 16, STEP_CELLS = 16 * BLOCKS * (STAGED ? 1 : WARPS);
const uint STEP_KEYS = BLOCKS * KEY_PATCHES, STEP_VALUES = BLOCKS * VALUE_PATCHES;
const uint HELD_KEYS = STAGED ? (STEP_KEYS + WARPS - 1) / WARPS : STEP_KEYS;
const uint HELD_VALUES = STAGED ? (STEP_VALUES + WARPS - 1) / WARPS : STEP_VALUES;

// Two steps' patches if STAGED, else two patches of every warp's sums.
const uint STAGE_SLOTS = (STEP_KEYS + STEP_VALUES) * 2 * WARP_SIZE;
shared uvec4 exchange[STAGED ? 2 * STAGE_SLOTS : 8 * THREADS];
shared vec2 warp_totals[STAGED ? 1 : 16 * WARPS];
shared uint warp_live[WARPS];

Job job;
Address key_head, value_head;
// If LISTED, the places of the next cells that the warp loads, one to a lane.
uint next_places;
// Where the current step lies in `exchange`.
uint side;
// A key patch is 8 elements of two cells; a value patch, 4 elements of four.
uvec4 held_keys[HELD_KEYS][2];
uvec2 held_values[HELD_VALUES][4];

uvec4 queries[KEY_PATCHES][2];
Sums sums[VALUE_PATCHES][4];
// Of the two rows that an invocation has a part in.
vec2 largest, totals, slopes;
Address masks[2];

// The number in the step of the nth patch that this warp loads.
uint held_patch(uint n) { return STAGED ? n * WARPS + WARP : n; }

// Whether a step of `patches` has one for the warp to load as its nth.
bool holds(uint n, uint patches) { return !STAGED || patches % WARPS == 0 || held_patch(n) < patches; }

// Where the warp's cells start within a step.
uint own_offset() { return STAGED ? 0 : WARP * 16 * BLOCKS; }

void look_ahead(uint first_cell) {
    if (LISTED) next_places = place_of(job, first_cell + LANE);
}

uint nth_place(uint first_cell, uint n) { return LISTED ? warp_shuffle(next_places, n % WARP_SIZE) : first_cell + n; }

void load_keys(uint first_cell) {
    uint places[2];
    [[unroll]] for (uint n = 0; n < HELD_KEYS; n++) [[unroll]] for (uint j = 0; j < 2; j++) {
        uint number = held_patch(n), element = number % KEY_PATCHES * 32 + 8 * SEAT;
        uint cell = number / KEY_PATCHES * 16 + QUAD / 2 * 4 + 2 * j + QUAD % 2;
        if (STAGED || n % KEY_PATCHES == 0) places[j] = nth_place(first_cell, cell);
        Address at = cell_address(args.keys, key_head, places[j]);
        bool exists = holds(n, STEP_KEYS) && (KEY_SIZE % 32 == 0 || element < KEY_SIZE);
        held_keys[n][j] = exists ? load_eight_halves(KEY_TYPE, at, number % KEY_PATCHES, 8 * SEAT) : uvec4(0);
    }
}

void load_values(uint first_cell) {
    uint places[4];
    [[unroll]] for (uint n = 0; n < HELD_VALUES; n++) [[unroll]] for (uint i = 0; i < 4; i++) {
        uint number = held_patch(n), element = (job.slice * VALUE_PATCHES + number % VALUE_PATCHES) * 32 + 4 * QUAD;
        uint cell = number / VALUE_PATCHES * 16 + 4 * SEAT + i;
        if (STAGED || n % VALUE_PATCHES == 0) places[i] = nth_place(first_cell, cell);
        Address at = cell_address(args.values, value_head, places[i]);
        bool exists = holds(n, STEP_VALUES) && (VALUE_SIZE % (32 * VALUE_PATCHES) == 0 || element < VALUE_SIZE);
        held_values[n][i] = exists ? load_four_halves(VALUE_TYPE, at, number % VALUE_PATCHES, 4 * QUAD) : uvec2(0);
    }
}

void load_cells(uint first_cell) {
    load_keys(first_cell);
    load_values(first_cell);
    look_ahead(first_cell + STEP_CELLS);
}

// Two right matrices: elements 2j and 2j + 1 of the patch's four cells.
uvec4 by_element(uvec2 cells[4], uint j) {
    uvec2 front = transpose_halves(cells[0][j], cells[1][j]), back = transpose_halves(cells[2][j], cells[3][j]);
    return uvec4(front.x, back.x, front.y, back.y);
}

uint staged_slot(uint number, uint j) { return side + (2 * number + j) * WARP_SIZE + LANE; }

void stage_patches() {
    side = STAGE_SLOTS - side;
    [[unroll]] for (uint j = 0; j < 2; j++) {
        [[unroll]] for (uint n = 0; n < HELD_KEYS; n++) {
            if (holds(n, STEP_KEYS)) exchange[staged_slot(held_patch(n), j)] = held_keys[n][j];
        }
        [[unroll]] for (uint n = 0; n < HELD_VALUES; n++) {
            if (holds(n, STEP_VALUES)) {
                exchange[staged_slot(STEP_KEYS + held_patch(n), j)] = by_element(held_values[n], j);
            }
        }
    }
}

// For each block and pair of a seat's cells: the first row's two scores, then the second's.
vec4 scores[BLOCKS][2];

void multiply_keys() {
    Sums products[BLOCKS][2];
    UNROLLED for (uint n = 0; n < KEY_PATCHES; n++) UNROLLED for (uint block = 0; block < BLOCKS; block++) {
        UNROLLED for (uint j = 0; j < 2; j++) {
            uint number = block * KEY_PATCHES + n;
            uvec4 keys = STAGED ? exchange[staged_slot(number, j)] : held_keys[number % HELD_KEYS][j];
            if (n == 0) products[block][j] = Sums(0);
            products[block][j] = multiply_add(queries[n][0], keys.xy, products[block][j]);
            products[block][j] = multiply_add(queries[n][1], keys.zw, products[block][j]);
        }
    }
    [[unroll]] for (uint block = 0; block < BLOCKS; block++) [[unroll]] for (uint j = 0; j < 2; j++) {
        [[unroll]] for (uint i = 0; i < 4; i++) scores[block][j][i] = score_of(products[block][j][i]);
    }
}

// For each block and row, the mask of a seat's four cells, as halves.
uvec2 mask_halves[BLOCKS][2];
const uint MASKED_PAIR = 0xfc00fc00u;

void load_mask(uint first_cell, uint end_cell) {
    [[unroll]] for (uint block = 0; block < BLOCKS; block++) [[unroll]] for (uint which = 0; which < 2; which++) {
        uint cell = first_cell + 16 * block + 4 * SEAT;
        if (MASK == COMMON_MASK) {
            mask_halves[block][which] = cell < end_cell ? U32x2(advance(masks[which], cell, 2)).v : uvec2(MASKED_PAIR);
        } else [[unroll]] for (uint j = 0; j < 2; j++) {
            vec2 pair;
            [[unroll]] for (uint i = 0; i < 2; i++) pair[i] = mask_at(masks[which], cell + 2 * j + i, end_cell);
            mask_halves[block][which][j] = to_halves(pair);
        }
    }
}

// A cell that no row sees may hold NaN, which a weight of zero would not remove.
void clear_unseen_values() {
    uint live = 0;
    [[unroll]] for (uint i = 0; i < 4 * BLOCKS; i++) {
        uint seen = mask_halves[i / 4][0][i / 2 % 2] ^ MASKED_PAIR | mask_halves[i / 4][1][i / 2 % 2] ^ MASKED_PAIR;
        live |= uint((seen & 0xffffu << 16 * (i % 2)) != 0) << i;
    }
    live = warp_or(live << 8 * SEAT);
    if (STAGED) {
        warp_live[WARP] = live;
        barrier();
        [[unroll]] for (uint warp = 0; warp < WARPS; warp++) live |= warp_live[warp];
    }
    [[unroll]] for (uint n = 0; n < HELD_VALUES; n++) [[unroll]] for (uint i = 0; i < 4; i++) {
        if ((live >> 8 * SEAT + held_patch(n) / VALUE_PATCHES % BLOCKS * 4 + i & 1) == 0) held_values[n][i] = uvec2(0);
    }
}

void apply_mask() {
    [[unroll]] for (uint block = 0; block < BLOCKS; block++) [[unroll]] for (uint j = 0; j < 2; j++) {
        vec4 mask = vec4(unpackHalf2x16(mask_halves[block][0][j]), unpackHalf2x16(mask_halves[block][1][j]));
        scores[block][j] = mix(scores[block][j] + slopes.xxyy * mask, mask, isinf(mask));
    }
}

uvec4 weights[BLOCKS];

// Turns the scores into weights, as left matrices, and fades the earlier sums to match.
void weigh() {
    vec2 top = largest;
    [[unroll]] for (uint i = 0; i < 2 * BLOCKS; i++) {
        top = max(top, max(scores[i / 2][i % 2].xz, scores[i / 2][i % 2].yw));
    }
    top = vec2(cluster_max(top.x, 4), cluster_max(top.y, 4));
    vec2 fade = exp2(largest - top);
    largest = top;
    totals *= fade;
    [[unroll]] for (uint i = 0; i < 16 * VALUE_PATCHES; i++) sums[i / 16][i / 4 % 4][i % 4] *= fade[i / 2 % 2];
    [[unroll]] for (uint block = 0; block < BLOCKS; block++) {
        vec4 front = exp2(scores[block][0] - largest.xxyy), back = exp2(scores[block][1] - largest.xxyy);
        totals += front.xz + front.yw + back.xz + back.yw;
        weights[block] = uvec4(to_halves(front.xy), to_halves(front.zw), to_halves(back.xy), to_halves(back.zw));
    }
}

void multiply_values() {
    UNROLLED for (uint block = 0; block < BLOCKS; block++) {
        UNROLLED for (uint n = 0; n < VALUE_PATCHES; n++) UNROLLED for (uint j = 0; j < 2; j++) {
            uint number = block * VALUE_PATCHES + n;
            uvec4 values = STAGED ? exchange[staged_slot(STEP_KEYS + number, j)]
                                  : by_element(held_values[number % HELD_VALUES], j);
            sums[n][2 * j] = multiply_add(weights[block], values.xy, sums[n][2 * j]);
            sums[n][2 * j + 1] = multiply_add(weights[block], values.zw, sums[n][2 * j + 1]);
        }
    }
}

// Loads are unconditional, since compilers shuffle the registers of one that may not happen.
void attend(Cells cells) {
    uint own = own_offset();
    if (warp_agrees(cells.first + own >= cells.end)) return;
    if (STAGED) load_cells(cells.first);
    [[dont_unroll]] for (uint start = cells.first; start < cells.end; start += STEP_CELLS) {
        uint first = start + own;
        if (!STAGED && warp_agrees(first >= cells.end)) break;
        bool masked = !warp_agrees(first >= cells.first_plain && first + 16 * BLOCKS <= cells.end_plain);
        if (masked) load_mask(first, cells.end);
        if (!STAGED) load_cells(first);
        if (STAGED) {
            if (masked) clear_unseen_values();
            stage_patches();
            load_cells(first + STEP_CELLS);
            barrier();
        }
        multiply_keys();
        if (masked) apply_mask();
        weigh();
        if (!STAGED && masked) clear_unseen_values();
        multiply_values();
    }
}

// Sum i of each of a patch's four matrices: four neighbouring elements, from 8 * SEAT + 4 * (i % 2), of row i / 2.
#define PATCH_SUMS(n, i) vec4(sums[n][0][i], sums[n][1][i], sums[n][2][i], sums[n][3][i])

void store_own_rows() {
    [[unroll]] for (uint n = 0; n < VALUE_PATCHES; n++) [[unroll]] for (uint i = 0; i < 4; i++) {
        uint element = (job.slice * VALUE_PATCHES + n) * 32 + 8 * SEAT + 4 * (i % 2);
        store_part(job, 16 * WARP + QUAD + 8 * (i / 2), element, PATCH_SUMS(n, i), largest[i / 2], totals[i / 2]);
    }
}

void join_warps() {
    if (SEAT < 2) {
        warp_totals[16 * WARP + QUAD + 8 * SEAT] = SEAT == 0 ? vec2(largest.x, totals.x) : vec2(largest.y, totals.y);
    }
    uint rows = min(row_count() - job.first_row, 16);
    // A warp's 256 slots hold 16 rows of two patches.
    [[unroll]] for (uint first_patch = 0; first_patch < VALUE_PATCHES; first_patch += 2) {
        if (first_patch > 0) barrier();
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

vec4 raw_queries[2][2 * KEY_PATCHES];

// Returns the largest word, which tells whether all had come.
uint glimpse_queries(Address rows[2]) {
    uvec4 words = uvec4(0);
    [[unroll]] for (uint which = 0; which < 2; which++) [[unroll]] for (uint i = 0; i < 2 * KEY_PATCHES; i++) {
        uint element = i / 2 * 32 + i % 2 * 4;
        bool exists = KEY_SIZE % 32 == 0 || element + 8 * SEAT < KEY_SIZE;
        raw_queries[which][i] = exists ? glimpse(INPUTS_HANDED_OVER, rows[which] + 32 * SEAT + 4 * element) : vec4(0);
        words = max(words, floatBitsToUint(raw_queries[which][i]));
    }
    return largest_of(words);
}

void convert_queries() {
    [[unroll]] for (uint i = 0; i < 2 * KEY_PATCHES; i++) {
        vec4 first = raw_queries[0][i] * query_scale(), second = raw_queries[1][i] * query_scale();
        uvec4 halves = uvec4(to_halves(first.xy), to_halves(second.xy), to_halves(first.zw), to_halves(second.zw));
        // A shuffle that changes nothing; or else the compiler keeps the floats, and converts them in every step.
        queries[i / 2][i % 2] = subgroupShuffleXor(halves, in_register(0));
    }
}

void main() {
    job = nth_job(GROUP, SLICES, TILE_ROWS);
    key_head = row_address(args.keys, uvec3(0, job.matrix));
    value_head = row_address(args.values, uvec3(0, job.matrix)) + job.slice * VALUE_PATCHES * patch_bytes(VALUE_TYPE);
    Address query_rows[2];
    [[unroll]] for (uint which = 0; which < 2; which++) {
        uvec3 query = query_index(job, (STAGED ? 16 * WARP : 0) + QUAD + 8 * which);
        query_rows[which] = row_address(args.queries, query);
        masks[which] = mask_row(query);
        slopes[which] = LOG2_E * alibi_slope(args.alibi, query.y);
    }
    if (!INPUTS_HANDED_OVER) glimpse_queries(query_rows);
    Cells cells = cells_of(job, TILE_ROWS, STAGED ? STEP_CELLS : 16 * BLOCKS);
    look_ahead(cells.first + own_offset());
    if (INPUTS_HANDED_OVER) {
        touch_cells(cells);
        while (must_wait(glimpse_queries(query_rows))) {}
    }
    convert_queries();
    if (ARRIVAL_STRIDE != 0) store_arrivals();
    [[unroll]] for (uint i = 0; i < 4 * VALUE_PATCHES; i++) sums[i / 4][i % 4] = Sums(0);
    largest = vec2(NO_SCORE);
    totals = vec2(0);
    side = 0;

    attend(cells);
    totals = cluster_sum(totals, 4);
    if (STAGED) store_own_rows();
    else join_warps();
}
