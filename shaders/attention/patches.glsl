// What the two kernels for matrix units of known layout share. A warp holds 16 rows, and takes cells in
// *blocks* of 16, each cut into *patches* of 32 elements. Within a block, a seat's cells are 4 * SEAT onwards.
//
// A kernel defines BLOCKS, the number that a warp takes at once, before it includes this, and the prototypes after.
#include "lib/fragments.glsl"
#include "lib/reduce.glsl"
#include "attention/attention.glsl"
#include "attention/cache.glsl"

// Wide values are cut into slices of this many patches, each with its own workgroups.
layout(constant_id = 9) const uint VALUE_PATCHES = 4;

const uint KEY_PATCHES = (KEY_SIZE + 31) / 32, SLICES = (VALUE_SIZE + 32 * VALUE_PATCHES - 1) / (32 * VALUE_PATCHES);

// The left matrix for half j of the nth patch.
uvec4 query_matrix(uint n, uint j);
// Two right matrices: cells 2j and 2j + 1 of a seat in the nth patch of a block's keys.
uvec4 key_matrices(uint block, uint n, uint j);
// The same for elements 2j and 2j + 1 of a quad in its values.
uvec4 value_matrices(uint block, uint n, uint j);

Job job;
Address key_head, value_head, masks[2];
// Among the job's.
uint first_row;

uvec4 queries[KEY_PATCHES][2];
Sums sums[VALUE_PATCHES][4];
// Of the two rows that an invocation has a part in. A weight is 2^(score - base).
vec2 bases, totals, slopes;

uvec3 own_query(uint which) { return query_index(job, first_row + QUAD + 8 * which); }

void start_job(uint tile_rows, uint value_type) {
    job = nth_job(GROUP, SLICES, tile_rows);
    key_head = row_address(args.keys, uvec3(0, job.matrix));
    value_head = row_address(args.values, uvec3(0, job.matrix)) + job.slice * VALUE_PATCHES * patch_bytes(value_type);
    first_row = WARP * 16 % tile_rows;
    masks = Address[](mask_row(own_query(0)), mask_row(own_query(1)));
    slopes = LOG2_E * vec2(alibi_slope(args.alibi, own_query(0).y), alibi_slope(args.alibi, own_query(1).y));
}

void clear_sums() {
    [[unroll]] for (uint i = 0; i < 4 * VALUE_PATCHES; i++) sums[i / 4][i % 4] = Sums(0);
    bases = vec2(NO_SCORE);
    totals = vec2(0);
}

// An invocation's part of a key patch is 8 elements of two cells; of a value patch, 4 elements of four.
uint key_cell(uint j) { return QUAD / 2 * 4 + 2 * j + QUAD % 2; }

uint value_cell(uint i) { return 4 * SEAT + i; }

uvec4 load_key(uint type, uint place, uint n) {
    bool exists = KEY_SIZE % 32 == 0 || 32 * n + 8 * SEAT < KEY_SIZE;
    return exists ? load_eight_halves(type, cell_address(args.keys, key_head, place), n, 8 * SEAT) : uvec4(0);
}

uvec2 load_value(uint type, uint place, uint n) {
    uint element = (job.slice * VALUE_PATCHES + n) * 32 + 4 * QUAD;
    bool exists = VALUE_SIZE % (32 * VALUE_PATCHES) == 0 || element < VALUE_SIZE;
    return exists ? load_four_halves(type, cell_address(args.values, value_head, place), n, 4 * QUAD) : uvec2(0);
}

// Two right matrices: elements 2j and 2j + 1 of the patch's four cells.
uvec4 by_element(uvec2 cells[4], uint j) {
    uvec2 front = transpose_halves(cells[0][j], cells[1][j]), back = transpose_halves(cells[2][j], cells[3][j]);
    return uvec4(front.x, back.x, front.y, back.y);
}

// Left matrix i takes four elements of each of an invocation's two rows.
uint query_element(uint i) { return i / 2 * 32 + i % 2 * 4; }

Address query_address(uint which, uint i) {
    return row_address(args.queries, own_query(which)) + 32 * SEAT + 4 * query_element(i);
}

vec4 glimpse_query(bool handed, uint which, uint i) {
    bool exists = KEY_SIZE % 32 == 0 || query_element(i) + 8 * SEAT < KEY_SIZE;
    return exists ? glimpse(handed, query_address(which, i)) : vec4(0);
}

uvec4 scaled_halves(vec4 first, vec4 second) {
    first *= query_scale();
    second *= query_scale();
    return uvec4(to_halves(first.xy), to_halves(second.xy), to_halves(first.zw), to_halves(second.zw));
}

vec4 raw_queries[2][2 * KEY_PATCHES];

// Returns the largest word, which tells whether all had come.
uint glimpse_queries(bool handed) {
    uvec4 words = uvec4(0);
    [[unroll]] for (uint which = 0; which < 2; which++) [[unroll]] for (uint i = 0; i < 2 * KEY_PATCHES; i++) {
        raw_queries[which][i] = glimpse_query(handed, which, i);
        words = max(words, floatBitsToUint(raw_queries[which][i]));
    }
    return largest_of(words);
}

void convert_queries() {
    [[unroll]] for (uint i = 0; i < 2 * KEY_PATCHES; i++) {
        // A shuffle that changes nothing; or else the compiler keeps the floats, and converts them in every step.
        queries[i / 2][i % 2] = subgroupShuffleXor(scaled_halves(raw_queries[0][i], raw_queries[1][i]), in_register(0));
    }
}

// For each block and pair of a seat's cells: the first row's two scores, then the second's.
vec4 scores[BLOCKS][2];

Sums products[2 * BLOCKS];

// Adds the nth patch to the ith pair of cells.
void multiply_patch(uint n, uint i) {
    uvec4 keys = key_matrices(i / 2, n, i % 2);
    if (n == 0) products[i] = Sums(0);
    products[i] = multiply_add(query_matrix(n, 0), keys.xy, products[i]);
    products[i] = multiply_add(query_matrix(n, 1), keys.zw, products[i]);
}

void take_scores() {
    [[unroll]] for (uint i = 0; i < 8 * BLOCKS; i++) scores[i / 8][i / 4 % 2][i % 4] = score_of(products[i / 4][i % 4]);
}

void multiply_keys() {
    UNROLLED for (uint n = 0; n < KEY_PATCHES; n++) UNROLLED for (uint i = 0; i < 2 * BLOCKS; i++) multiply_patch(n, i);
    take_scores();
}

// For each block and row, the mask of a seat's four cells, as halves.
uvec2 mask_halves[BLOCKS][2];
const uint MASKED_PAIR = 0xfc00fc00u;

uvec2 load_four_masks(Address row, uint cell, uint end_cell) {
    if (MASK == COMMON_MASK) return cell < end_cell ? U32x2(advance(row, cell, 2)).v : uvec2(MASKED_PAIR);
    vec4 four;
    [[unroll]] for (uint i = 0; i < 4; i++) four[i] = mask_at(row, cell + i, end_cell);
    return uvec2(to_halves(four.xy), to_halves(four.zw));
}

void load_mask(uint first_cell, uint end_cell) {
    [[unroll]] for (uint i = 0; i < 2 * BLOCKS; i++) {
        mask_halves[i / 2][i % 2] = load_four_masks(masks[i % 2], first_cell + i / 2 * 16 + 4 * SEAT, end_cell);
    }
}

void apply_mask() {
    [[unroll]] for (uint block = 0; block < BLOCKS; block++) [[unroll]] for (uint j = 0; j < 2; j++) {
        vec4 mask = vec4(unpackHalf2x16(mask_halves[block][0][j]), unpackHalf2x16(mask_halves[block][1][j]));
        scores[block][j] = mix(scores[block][j] + slopes.xxyy * mask, mask, isinf(mask));
    }
}

// The largest of this invocation's scores for each row, or else the base.
vec2 top_scores() {
    vec2 top = bases;
    [[unroll]] for (uint i = 0; i < 2 * BLOCKS; i++) {
        top = max(top, max(scores[i / 2][i % 2].xz, scores[i / 2][i % 2].yw));
    }
    return top;
}

// Fades the earlier sums to match.
void raise_bases(vec2 top) {
    top = vec2(cluster_max(top.x, 4), cluster_max(top.y, 4));
    vec2 fade = exp2(bases - top);
    bases = top;
    totals *= fade;
    [[unroll]] for (uint i = 0; i < 16 * VALUE_PATCHES; i++) sums[i / 16][i / 4 % 4][i % 4] *= fade[i / 2 % 2];
}

uvec4 weights[BLOCKS];

// Turns the scores into weights, as left matrices.
void weigh() {
    [[unroll]] for (uint block = 0; block < BLOCKS; block++) {
        vec4 front = exp2(scores[block][0] - bases.xxyy), back = exp2(scores[block][1] - bases.xxyy);
        totals += front.xz + front.yw + back.xz + back.yw;
        weights[block] = to_halves(front, back);
    }
}

void multiply_values() {
    UNROLLED for (uint block = 0; block < BLOCKS; block++) UNROLLED for (uint i = 0; i < 2 * VALUE_PATCHES; i++) {
        uint n = i / 2, j = i % 2;
        uvec4 values = value_matrices(block, n, j);
        sums[n][2 * j] = multiply_add(weights[block], values.xy, sums[n][2 * j]);
        sums[n][2 * j + 1] = multiply_add(weights[block], values.zw, sums[n][2 * j + 1]);
    }
}

// Sum i of each of a patch's four matrices: four neighbouring elements, from 8 * SEAT + 4 * (i % 2), of row i / 2.
#define PATCH_SUMS(n, i) vec4(sums[n][0][i], sums[n][1][i], sums[n][2][i], sums[n][3][i])
