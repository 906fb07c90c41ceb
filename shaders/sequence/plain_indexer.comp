// The indexer without matrix units: an invocation keeps one cell's key in registers.
#include "lib/kernel.glsl"
#include "sequence/indexer.glsl"

layout(constant_id = 3) const uint KEY_TYPE = TYPE_F16;

void main() {
    Job job = find_job(THREADS);
    uint cell = job.first_cell + THREAD;
    vec4 key[SIZE / 4];
    [[unroll]] for (uint i = 0; i < SIZE / 4; i++) {
        key[i] = load_quad(KEY_TYPE, key_address(job, cell) + 4 * i * element_bytes(KEY_TYPE));
    }
    for (uint token = job.first_token; token < job.end_token; token++) {
        float score = 0, mask = load_mask(job, cell, token);
        for (uint head = 0; head < args.queries.shape.y; head++) {
            Address query = row_address(args.queries, uvec3(head, token, job.stream));
            vec4 terms = vec4(0);
            [[unroll]] for (uint i = 0; i < SIZE / 4; i++) terms += key[i] * F32x4(query + 16 * i).v;
            score += max(dot(terms, vec4(1)), 0) * head_weight(job, head, token);
        }
        store_score(job, cell, token, score + mask);
    }
}
