// DSV4_HC_COMB: turns each token's 4 x 4 logits into a doubly stochastic matrix, by Sinkhorn's iteration.
#include "lib/kernel.glsl"

ARGUMENTS(
    Tensor logits;
    Tensor scale;
    Tensor bias;
    Tensor dst;
    float epsilon;
    uint rounds;
)

float load(Tensor tensor, uint x, uint y) { return F32(element_address(tensor, uvec4(x, y, 0, 0))).v; }

void main() {
    uint token = GLOBAL_THREAD;
    if (token >= args.dst.shape.z) return;
    mat4 rows;
    [[unroll]] for (uint y = 0; y < 4; y++) {
        vec4 row;
        [[unroll]] for (uint x = 0; x < 4; x++) {
            row[x] = load(args.logits, 4 * y + x, token) * load(args.scale, 0, 0) + load(args.bias, 4 * y + x, 0);
        }
        row = exp(row - max(max(row.x, row.y), max(row.z, row.w)));
        rows[y] = row / dot(row, vec4(1)) + args.epsilon;
    }
    for (uint round = 0; round < args.rounds; round++) {
        if (round > 0) {
            [[unroll]] for (uint y = 0; y < 4; y++) rows[y] /= dot(rows[y], vec4(1)) + args.epsilon;
        }
        vec4 inverse_sums = 1 / (rows * vec4(1) + args.epsilon);
        [[unroll]] for (uint y = 0; y < 4; y++) rows[y] *= inverse_sums;
    }
    [[unroll]] for (uint i = 0; i < 16; i++) {
        F32(element_address(args.dst, uvec4(i % 4, i / 4, token, 0))).v = rows[i / 4][i % 4];
    }
}
