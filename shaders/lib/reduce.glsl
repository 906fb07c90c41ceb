// Reductions whose result every invocation taking part receives, with the same bits on every run.

// Over aligned clusters of `lanes` invocations: a constant power of two, at most the subgroup's size.
// Mesa 22 unrolls only a loop that counts by adding.
#define CLUSTER_REDUCTION(type, name, combine) \
    type name(type value, uint lanes) { \
        [[unroll]] for (uint bit = 0; bit < 7; bit++) { \
            if (1u << bit < lanes) value = combine(value, subgroupShuffleXor(value, 1u << bit)); \
        } \
        return value; \
    }
#define PLUS(a, b) ((a) + (b))
CLUSTER_REDUCTION(float, cluster_sum, PLUS)
CLUSTER_REDUCTION(vec2, cluster_sum, PLUS)
CLUSTER_REDUCTION(float, cluster_max, max)

shared float subgroup_results[SUBGROUPS];

// Over the workgroup, all of which must call it.
#define GROUP_REDUCTION(name, over_subgroup, combine) \
    float name(float value) { \
        value = over_subgroup(value); \
        if (SUBGROUPS == 1) return value; \
        barrier(); \
        if (gl_SubgroupInvocationID == 0) subgroup_results[gl_SubgroupID] = value; \
        barrier(); \
        value = subgroup_results[0]; \
        [[unroll]] for (uint i = 1; i < SUBGROUPS; i++) value = combine(value, subgroup_results[i]); \
        return value; \
    }
GROUP_REDUCTION(group_sum, subgroupAdd, PLUS)
GROUP_REDUCTION(group_max, subgroupMax, max)
