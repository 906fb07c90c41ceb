// SOFT_MAX of a few rows, whose time is that of launching and of fetching cold code. So it is short, takes a row to a
// workgroup, and can be handed its logits and hand on its result.
#include "lib/kernel.glsl"
#include "lib/alibi.glsl"
#include "lib/divisor.glsl"
#include "lib/reduce.glsl"

layout(constant_id = 2) const uint MASK_TYPE = TYPE_F16;
layout(constant_id = 3) const bool MASKED = true;
layout(constant_id = 4) const bool HAS_SINKS = false;
layout(constant_id = 5) const bool LOGITS_HANDED_OVER = false;
layout(constant_id = 6) const bool DST_HANDED_OVER = false;

// The mask has one matrix, or one for each head, and likewise for each batch.
ARGUMENTS(
    Tensor logits;
    Tensor mask;
    Address sinks;
    Alibi alibi;
    float scale;
    Tensor dst;
    Divisor rows;
    Divisor heads;
)

#include "lib/handover.glsl"

// Stands for the maximum of nothing but -inf, which could not be subtracted.
const float LOWEST = -3e38;

// Each subgroup's maximum, and its sum relative to that.
shared vec2 subgroup_sums[SUBGROUPS];

uvec3 row;

uvec4 columns_from(uint first) { return first + THREAD + THREADS * uvec4(0, 1, 2, 3); }

vec4 load_logits(uint first) {
    uvec4 columns = min(columns_from(first), args.dst.shape.x - 1), words;
    vec4 mask = vec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (MASKED) mask[i] = load_float(MASK_TYPE, element_address(args.mask, uvec4(columns[i], row)));
    }
    do {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            Address at = element_address(args.logits, uvec4(columns[i], row));
            words[i] = LOGITS_HANDED_OVER ? HandedU32(at).v : U32(at).v;
        }
    } while (LOGITS_HANDED_OVER && must_wait(largest_of(words)));
    vec4 values = args.scale * uintBitsToFloat(words) + alibi_slope(args.alibi, row.y) * mask;
    return mix(vec4(-INFINITY), values, lessThan(columns_from(first), args.dst.shape.xxxx));
}

void main() {
    row.z = GROUP;
    row.x = peel(row.z, args.rows);
    row.y = peel(row.z, args.heads);
    float sink = HAS_SINKS ? F32(args.sinks + 4 * row.y).v : LOWEST, largest = max(sink, LOWEST), sum = 0;

    // The way back starts with the values that the way there ended on.
    vec4 values;
    uint first = 0;
    [[dont_unroll]] for (;; first += 4 * THREADS) {
        values = load_logits(first);
        float raised = max(largest, cluster_max(max(max(values.x, values.y), max(values.z, values.w)), SUBGROUP_SIZE));
        sum = sum * exp(largest - raised) + dot(exp(values - raised), vec4(1));
        largest = raised;
        if (first + 4 * THREADS >= args.dst.shape.x) break;
    }
    subgroup_sums[gl_SubgroupID] = vec2(largest, cluster_sum(sum, SUBGROUP_SIZE));
    barrier();
    vec2 part = subgroup_sums[gl_SubgroupInvocationID % SUBGROUPS];
    largest = cluster_max(part.x, SUBGROUPS);
    sum = cluster_sum(part.y * exp(part.x - largest), SUBGROUPS) + (HAS_SINKS ? exp(sink - largest) : 0);

    [[dont_unroll]] for (;; first -= 4 * THREADS, values = load_logits(first)) {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            uint column = columns_from(first)[i];
            Address at = element_address(args.dst, uvec4(column, row));
            if (column < args.dst.shape.x) publish(DST_HANDED_OVER, at, exp(values[i] - largest) / sum);
        }
        if (first == 0) break;
    }
}
