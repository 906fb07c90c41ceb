// What the attention kernels share that assume nothing about a device's subgroups and matrices.
#include "lib/reduce.glsl"
#include "attention/attention.glsl"

layout(constant_id = 9) const uint KEY_TYPE = TYPE_F16;
layout(constant_id = 10) const uint VALUE_TYPE = TYPE_F16;

// Eight elements as they lie in memory. Only F32 needs the second half.
struct Eight {
    uvec4 low, high;
};

const Eight ZEROS = Eight(uvec4(0), uvec4(0));

Job job;
Address key_head, value_head;

void start_job(uint slices, uint tile_rows) {
    job = nth_job(GROUP, slices, tile_rows);
    key_head = row_address(args.keys, uvec3(0, job.matrix));
    value_head = row_address(args.values, uvec3(0, job.matrix));
}

// The nth eight of `size` elements. Loads are unconditional, since compilers shuffle the registers of one that may not
// happen: eights and cells past the end repeat the last.
Eight load_eight(uint type, Address row, uint n, uint size) {
    Address at = row + min(n, size / 8 - 1) * 8 * float_bytes(type);
    return Eight(U32x4(at).v, type == TYPE_F32 ? U32x4(at + 16).v : uvec4(0));
}

Eight load_key(uint cell, uint n) {
    return load_eight(KEY_TYPE, cell_address(args.keys, key_head, place_of(job, cell)), n, KEY_SIZE);
}

Eight load_value(uint cell, uint n) {
    return load_eight(VALUE_TYPE, cell_address(args.values, value_head, place_of(job, cell)), n, VALUE_SIZE);
}

Eight load_query(uint row, uint n) {
    return load_eight(TYPE_F32, row_address(args.queries, query_index(job, row)), n, KEY_SIZE);
}

mat2x4 widen(uint type, Eight raw) {
    if (type == TYPE_F32) return mat2x4(uintBitsToFloat(raw.low), uintBitsToFloat(raw.high));
    return mat2x4(widen_four(type, raw.low.xy), widen_four(type, raw.low.zw));
}

// Zero past the end, which cancels what the keys repeat there.
mat2x4 scaled_query(Eight raw, uint n) { return n < KEY_SIZE / 8 ? widen(TYPE_F32, raw) * query_scale() : mat2x4(0); }

bool needs_mask(Cells cells, uint first, uint count) {
    return first < cells.first_plain || first + count > cells.end_plain;
}

// What a row adds to the scores of four cells from `first`, a multiple of 4.
vec4 load_biases(uint row, uint first, uint end_cell) {
    uvec3 query = query_index(job, row);
    Address masks = mask_row(query);
    vec4 mask;
    if (MASK == COMMON_MASK) {
        mask = load_float4(TYPE_F16, advance(masks, min(first, cell_count() - 4), 2));
        if (first >= end_cell) mask = vec4(-INFINITY);
    } else {
        [[unroll]] for (uint i = 0; i < 4; i++) mask[i] = mask_at(masks, first + i, end_cell);
    }
    return LOG2_E * alibi_slope(args.alibi, query.y) * mask;
}

// A masked cell's key may hold NaN. So may its value, which a weight of zero would not remove: kernels clear the
// values of the cells that none of their rows sees.
vec4 scores_of(vec4 products, vec4 biases) {
    vec4 scores = vec4(score_of(products.x), score_of(products.y), score_of(products.z), score_of(products.w));
    return mix(scores + biases, biases, isinf(biases));
}

float largest_of(vec4 scores) { return max(max(scores.x, scores.y), max(scores.z, scores.w)); }

// The factor for a row's earlier sums, now that `top` is its largest score.
float raise_largest(inout float largest, float top) {
    float before = largest;
    largest = max(largest, top);
    return exp2(before - largest);
}
