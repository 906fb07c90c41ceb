// The indexer on matrix units: a warp keeps the F16 keys of BLOCKS times 16 cells, and meets them with 8 heads at once.
#pragma variants EMULATED
#include "lib/kernel.glsl"
#include "lib/fragments.glsl"
#include "lib/reduce.glsl"
#include "lib/slices.glsl"
#include "sequence/indexer.glsl"

layout(constant_id = 3) const uint BLOCKS = 4;

const uint SLICES = SIZE / SLICE_VALUES, OWN_CELLS = 2 * BLOCKS;

uvec4 keys[OWN_CELLS * SLICES];

// Adds the share of eight heads, two from each seat, to the scores of the quad's cells.
void add_heads(Job job, uint first_head, uint token, inout vec2 scores[BLOCKS]) {
    uint head = min(first_head + QUAD, args.queries.shape.y - 1), weighed = first_head + 2 * SEAT;
    Address at = row_address(args.queries, uvec3(head, token, job.stream));
    uvec4 query[SLICES];
    [[unroll]] for (uint s = 0; s < SLICES; s++) query[s] = load_slice(at + s * SLICE_BYTES);
    vec2 weights = vec2(head_weight(job, weighed, token), head_weight(job, weighed + 1, token));
    UNROLLED for (uint b = 0; b < BLOCKS; b++) {
        Sums sums = Sums(0);
        UNROLLED for (uint s = 0; s < SLICES; s++) {
            sums = multiply_slices(keys[2 * b * SLICES + s], keys[(2 * b + 1) * SLICES + s], query[s], sums);
        }
        vec4 positive = max(SUMS_VALUES(sums), 0);
        scores[b] += positive.xz * weights.x + positive.yw * weights.y;
    }
}

void main() {
    Job job = find_job(WARPS * 16 * BLOCKS);
    uint first_cell = job.first_cell + WARP * 16 * BLOCKS + QUAD;
    [[unroll]] for (uint i = 0; i < OWN_CELLS * SLICES; i++) {
        keys[i] = load_slice(key_address(job, first_cell + 8 * (i / SLICES)) + i % SLICES * SLICE_BYTES);
    }
    for (uint token = job.first_token; token < job.end_token; token++) {
        // Seat n stores block n.
        uint cell = first_cell + 16 * SEAT;
        vec2 masks = vec2(load_mask(job, cell, token), load_mask(job, cell + 8, token)), own, scores[BLOCKS];
        [[unroll]] for (uint b = 0; b < BLOCKS; b++) scores[b] = vec2(0);
        for (uint head = 0; head < args.queries.shape.y; head += 8) add_heads(job, head, token, scores);
        [[unroll]] for (uint b = 0; b < BLOCKS; b++) {
            vec2 total = cluster_sum(scores[b], 4);
            if (b == 0 || SEAT == b) own = total + masks;
        }
        if (SEAT >= BLOCKS) continue;
        store_score(job, cell, token, own.x);
        store_score(job, cell + 8, token, own.y);
    }
}
