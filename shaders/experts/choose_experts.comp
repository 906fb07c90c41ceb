// A mixture's router in one step, a token to a workgroup and an expert to an invocation: soft-max, a sort, the best
// experts' shares, and optionally their division by their sum.
#include "lib/kernel.glsl"
#include "lib/reduce.glsl"

ARGUMENTS(
    Tensor logits;
    Tensor order;
    Address shares;
    uint chosen;
    // The least sum to divide by; negative for no division.
    float least_sum;
)

shared float logits[THREADS];

void main() {
    bool exists = THREAD < args.logits.shape.x;
    float logit = exists ? F32(element_address(args.logits, uvec4(THREAD, GROUP, 0, 0))).v : -INFINITY;
    // Every rank must be given out once, whatever the input.
    float key = isnan(logit) ? -INFINITY : logit;
    logits[THREAD] = key;
    barrier();

    uint rank = 0;
    float largest = key;
    [[unroll]] for (uint other = 0; other < THREADS; other++) {
        rank += uint(other < THREAD ? logits[other] >= key : logits[other] > key);
        largest = max(largest, logits[other]);
    }
    if (exists) U32(element_address(args.order, uvec4(rank, GROUP, 0, 0))).v = THREAD;

    float power = exp(logit - largest), share = power / group_sum(power);
    if (args.least_sum >= 0) share /= max(group_sum(rank < args.chosen ? share : 0), args.least_sum);
    if (rank < args.chosen) F32(advance(args.shares, GROUP * args.chosen + rank, 4)).v = share;
}
