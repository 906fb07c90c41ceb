// DSV4_HC_POST: mixes a token's residual streams, and adds a share of a layer's output to each. An invocation has one
// column of all of them.
#include "lib/kernel.glsl"

layout(constant_id = 2) const uint STREAMS = 4;
layout(constant_id = 3) const bool MIXED = true;

ARGUMENTS(
    Tensor outputs;
    Tensor residual;
    Tensor shares;
    Tensor mixing;
    Tensor dst;
)

float load(Tensor tensor, uint x, uint y, uint z) { return F32(element_address(tensor, uvec4(x, y, z, 0))).v; }

void main() {
    uint groups_per_token = ceil_div(args.dst.shape.x, THREADS);
    uint column = GROUP % groups_per_token * THREADS + THREAD, token = GROUP / groups_per_token;
    if (column >= args.dst.shape.x) return;
    float added = load(args.outputs, column, token, 0), residual[STREAMS], sums[STREAMS];
    [[unroll]] for (uint from = 0; from < STREAMS; from++) residual[from] = load(args.residual, column, from, token);
    [[unroll]] for (uint to = 0; to < STREAMS; to++) {
        sums[to] = added * load(args.shares, to, token, 0) + (MIXED ? 0 : residual[to]);
        [[unroll]] for (uint from = 0; from < STREAMS; from++) {
            if (MIXED) sums[to] += residual[from] * load(args.mixing, to, from, token);
        }
    }
    [[unroll]] for (uint to = 0; to < STREAMS; to++) {
        F32(element_address(args.dst, uvec4(column, to, token, 0))).v = sums[to];
    }
}
