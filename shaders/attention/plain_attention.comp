// Attention in f32 without matrix units. A workgroup is one subgroup. For the scores each invocation takes a cell;
// for the weighted sum, some of the value's elements.
#include "lib/kernel.glsl"
#include "attention/attention.glsl"

layout(constant_id = 9) const uint ROWS = 4;
layout(constant_id = 10) const uint KEY_TYPE = TYPE_F16;
layout(constant_id = 11) const uint VALUE_TYPE = TYPE_F16;

const uint KEY_FOURS = KEY_SIZE / 4, OWN_FOURS = (VALUE_SIZE / 4 + THREADS - 1) / THREADS;

shared vec4 queries[ROWS][KEY_FOURS];
shared float weights[THREADS][ROWS];

vec4 sums[ROWS][OWN_FOURS];

void add_values(Job job, uint first_cell, uint count) {
    for (uint cell = 0; cell < count; cell++) {
        Address value = row_address(args.values, uvec3(first_cell + cell, job.matrix));
        [[unroll]] for (uint i = 0; i < OWN_FOURS; i++) {
            uint first = min(4 * (i * THREADS + THREAD), VALUE_SIZE - 4);
            vec4 four = load_float4(VALUE_TYPE, advance(value, first, float_bytes(VALUE_TYPE)));
            // A masked cell may hold anything, NaN included.
            [[unroll]] for (uint row = 0; row < ROWS; row++) if (weights[cell][row] != 0) sums[row][i] += weights[cell][row] * four;
        }
    }
}

void main() {
    Job job = nth_job(GROUP, 1, ROWS);
    Cells cells = cells_of(job, ROWS, THREADS);
    Address masks[ROWS];
    float slopes[ROWS], largest[ROWS], totals[ROWS];
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        uvec3 query = query_index(job, row);
        for (uint i = THREAD; i < KEY_FOURS; i += THREADS) queries[row][i] = query_scale() * F32x4(row_address(args.queries, query) + 16 * i).v;
        masks[row] = mask_row(query);
        slopes[row] = LOG2_E * alibi_slope(args.alibi, query.y);
        largest[row] = NO_SCORE;
        totals[row] = 0;
        [[unroll]] for (uint i = 0; i < OWN_FOURS; i++) sums[row][i] = vec4(0);
    }

    for (uint first_cell = cells.first; first_cell < cells.end; first_cell += THREADS) {
        uint cell = first_cell + THREAD;
        float mask[ROWS], products[ROWS];
        bool live = false;
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            mask[row] = mask_at(masks[row], cell, cells.end);
            live = live || mask[row] != -INFINITY;
            products[row] = 0;
        }
        if (!subgroupAny(live)) continue;

        barrier();
        Address key = row_address(args.keys, uvec3(min(cell, args.keys.shape.y - 1), job.matrix));
        for (uint i = 0; i < KEY_FOURS; i++) {
            vec4 four = load_float4(KEY_TYPE, key + 4 * i * float_bytes(KEY_TYPE));
            [[unroll]] for (uint row = 0; row < ROWS; row++) products[row] += dot(four, queries[row][i]);
        }
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            float score = mask[row] == -INFINITY ? -INFINITY : score_of(products[row]) + slopes[row] * mask[row];
            float top = max(largest[row], subgroupMax(score)), fade = exp2(largest[row] - top), weight = exp2(score - top);
            largest[row] = top;
            totals[row] = totals[row] * fade + weight;
            weights[THREAD][row] = weight;
            [[unroll]] for (uint i = 0; i < OWN_FOURS; i++) sums[row][i] *= fade;
        }
        barrier();
        add_values(job, first_cell, min(THREADS, cells.end - first_cell));
    }

    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        float total = subgroupAdd(totals[row]);
        [[unroll]] for (uint i = 0; i < OWN_FOURS; i++) store_part(job, row, 4 * (i * THREADS + THREAD), sums[row][i], largest[row], total);
    }
}
