// LIGHTNING_INDEXER: a token's score for a cached cell is the mask plus a weighted sum, over the token's heads, of the
// positive parts of their products with the cell's key. A workgroup has some cells and `tokens_each` tokens.
#include "lib/element.glsl"

layout(constant_id = 2) const uint SIZE = 128;

ARGUMENTS(
    Tensor queries;
    Tensor keys;
    Tensor weights;
    Tensor mask;
    Tensor dst;
    uint tokens_each;
)

struct Job {
    uint first_cell;
    uint first_token;
    uint end_token;
    uint stream;
};

Job find_job(uint cells_each) {
    uvec4 shape = args.dst.shape;
    uvec3 job = unflatten(GROUP, uvec3(ceil_div(shape.x, cells_each), ceil_div(shape.y, args.tokens_each), shape.w));
    uint first_token = job.y * args.tokens_each;
    return Job(job.x * cells_each, first_token, min(first_token + args.tokens_each, shape.y), job.z);
}

Address key_address(Job job, uint cell) {
    return row_address(args.keys, uvec3(0, min(cell, args.dst.shape.x - 1), job.stream));
}

float head_weight(Job job, uint head, uint token) {
    return head < args.queries.shape.y ? F32(element_address(args.weights, uvec4(head, token, 0, job.stream))).v : 0;
}

float load_mask(Job job, uint cell, uint token) {
    uvec4 index = uvec4(min(cell, args.dst.shape.x - 1), token, 0, job.stream % args.mask.shape.w);
    return load_float(TYPE_F16, element_address(args.mask, index));
}

void store_score(Job job, uint cell, uint token, float score) {
    if (cell < args.dst.shape.x) F32(element_address(args.dst, uvec4(cell, token, 0, job.stream))).v = score;
}
