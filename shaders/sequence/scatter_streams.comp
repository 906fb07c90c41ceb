// DSV4_HC_POST: mixes a token's residual streams, and adds a share of a layer's output to each. An invocation has
// COLUMNS of all of them, which share the loads of the token's factors.
#include "lib/kernel.glsl"

layout(constant_id = 2) const uint STREAMS = 4;
layout(constant_id = 3) const bool MIXED = true;
layout(constant_id = 4) const uint COLUMNS = 1;

ARGUMENTS(
    Tensor outputs;
    Tensor residual;
    Tensor shares;
    Tensor mixing;
    Tensor dst;
)

float load(Tensor tensor, uint x, uint y, uint z) { return F32(element_address(tensor, uvec4(x, y, z, 0))).v; }

float sums[COLUMNS][STREAMS];

void mix_column(uint i, uint column, uint token) {
    float added = load(args.outputs, column, token, 0), residual[STREAMS];
    [[unroll]] for (uint from = 0; from < STREAMS; from++) residual[from] = load(args.residual, column, from, token);
    [[unroll]] for (uint to = 0; to < STREAMS; to++) {
        sums[i][to] = added * load(args.shares, to, token, 0) + (MIXED ? 0 : residual[to]);
        [[unroll]] for (uint from = 0; from < STREAMS; from++) {
            if (MIXED) sums[i][to] += residual[from] * load(args.mixing, to, from, token);
        }
    }
}

void main() {
    uint length = args.dst.shape.x, groups_per_token = ceil_div(length, COLUMNS * THREADS);
    uint first = GROUP % groups_per_token * COLUMNS * THREADS + THREAD, token = GROUP / groups_per_token;
    [[unroll]] for (uint i = 0; i < COLUMNS; i++) mix_column(i, min(first + i * THREADS, length - 1), token);
    [[unroll]] for (uint i = 0; i < COLUMNS; i++) [[unroll]] for (uint to = 0; to < STREAMS; to++) {
        uint column = first + i * THREADS;
        if (column < length) F32(element_address(args.dst, uvec4(column, to, token, 0))).v = sums[i][to];
    }
}
