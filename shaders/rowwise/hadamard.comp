// The Walsh-Hadamard transform of contiguous rows: for each bit of a column's number, a sum and a difference of the two
// columns that differ in it. From the lowest, the bits choose a quad's element, a subgroup's invocation, one of an
// invocation's QUADS, and a subgroup. Those that a short row leaves over choose the row.
#include "lib/kernel.glsl"
#include "lib/element.glsl"

layout(constant_id = 2) const uint LENGTH = 128;
layout(constant_id = 3) const uint QUADS = 1;
layout(constant_id = 4) const uint SRC_TYPE = TYPE_F32;
layout(constant_id = 5) const bool SRC_HANDED_OVER = false;
layout(constant_id = 6) const bool DST_HANDED_OVER = false;

ARGUMENTS(
    Address src;
    Address dst;
    uint quads;
    float scale;
)

#include "lib/handover.glsl"

// A row takes all of the workgroup's subgroups, or at most one.
const bool ACROSS_SUBGROUPS = LENGTH > 4 * SUBGROUP_SIZE * QUADS;
const uint ROW_LANES = LENGTH / 4 < SUBGROUP_SIZE ? LENGTH / 4 : SUBGROUP_SIZE;
shared vec4 exchange[ACROSS_SUBGROUPS ? THREADS : 1];

vec4 values[QUADS];

uint own_quad(uint i) {
    return ((GROUP * SUBGROUPS + gl_SubgroupID) * QUADS + i) * SUBGROUP_SIZE + gl_SubgroupInvocationID;
}

float sign_of(uint bits) { return bitCount(bits) % 2 == 0 ? 1.0 : -1.0; }

vec4 within_subgroup(vec4 quad) {
    quad = quad.xxzz + vec4(1, -1, 1, -1) * quad.yyww;
    quad = quad.xyxy + vec4(1, 1, -1, -1) * quad.zwzw;
    [[unroll]] for (uint bit = 1; bit < ROW_LANES; bit *= 2) {
        quad = subgroupShuffleXor(quad, bit) + sign_of(gl_SubgroupInvocationID & bit) * quad;
    }
    return quad;
}

void across_quads(uint bit) {
    [[unroll]] for (uint pair = 0; pair < QUADS / 2; pair++) {
        uint i = 2 * pair - pair % bit, other = (i + bit) % QUADS;
        vec4 low = values[i], high = values[other];
        values[i] = low + high;
        values[other] = low - high;
    }
}

vec4 across_subgroups(vec4 quad) {
    barrier();
    exchange[gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID] = quad;
    barrier();
    vec4 sum = vec4(0);
    [[unroll]] for (uint other = 0; other < SUBGROUPS; other++) {
        sum += sign_of(other & gl_SubgroupID) * exchange[other * SUBGROUP_SIZE + gl_SubgroupInvocationID];
    }
    return sum;
}

void main() {
    Address places[QUADS];
    [[unroll]] for (uint i = 0; i < QUADS; i++) {
        places[i] = advance(args.src, min(own_quad(i), args.quads - 1), 4 * element_bytes(SRC_TYPE));
        values[i] = SRC_HANDED_OVER ? glimpse(true, places[i]) : load_quad(SRC_TYPE, places[i]);
    }
    [[unroll]] for (uint i = 0; i < QUADS; i++) values[i] = await_again(SRC_HANDED_OVER, places[i], values[i]);
    [[unroll]] for (uint i = 0; i < QUADS; i++) values[i] = within_subgroup(args.scale * values[i]);
    if (QUADS > 1) across_quads(1);
    if (QUADS > 2) across_quads(2);
    if (QUADS > 4) across_quads(4);
    [[unroll]] for (uint i = 0; i < QUADS; i++) {
        if (ACROSS_SUBGROUPS) values[i] = across_subgroups(values[i]);
        if (own_quad(i) < args.quads) publish(DST_HANDED_OVER, advance(args.dst, own_quad(i), 16), values[i]);
    }
}
