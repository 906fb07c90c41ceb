// A mixture's router in one step, a token to a workgroup and an expert to an invocation: soft-max, a sort, the best
// experts' shares, and optionally their division by their sum.
#include "lib/kernel.glsl"
#include "lib/reduce.glsl"

layout(constant_id = 2) const bool LOGITS_HANDED_OVER = false;
layout(constant_id = 3) const bool ORDER_HANDED_OVER = false;
layout(constant_id = 4) const bool SHARES_HANDED_OVER = false;

ARGUMENTS(
    Address logits;
    Address order;
    Address shares;
    uint experts;
    uint chosen;
    // The least sum to divide by; negative for no division.
    float least_sum;
)

#include "lib/handover.glsl"

shared vec4 keys[THREADS / 4];

void main() {
    bool exists = THREAD < args.experts;
    uint first = GROUP * args.experts;
    float logit = exists ? await_float(LOGITS_HANDED_OVER, advance(args.logits, first + THREAD, 4)) : -INFINITY;
    // Every rank must be given out once, whatever the input.
    float key = isnan(logit) ? -INFINITY : logit;
    keys[THREAD / 4][THREAD % 4] = key;
    barrier();

    uvec4 ahead = uvec4(0);
    for (uint four = 0; four < THREADS / 4; four++) {
        bvec4 earlier = lessThan(4 * four + uvec4(0, 1, 2, 3), uvec4(THREAD));
        ahead += uvec4(mix(greaterThan(keys[four], vec4(key)), greaterThanEqual(keys[four], vec4(key)), earlier));
    }
    uint rank = ahead.x + ahead.y + ahead.z + ahead.w;
    if (exists) publish_word(ORDER_HANDED_OVER, advance(args.order, first + rank, 4), THREAD);

    float power = exp(logit - group_max(key)), share = power / group_sum(power);
    if (args.least_sum >= 0) share /= max(group_sum(rank < args.chosen ? share : 0), args.least_sum);
    if (rank < args.chosen) publish(SHARES_HANDED_OVER, advance(args.shares, GROUP * args.chosen + rank, 4), share);
}
