// Sums each part of each row, or finds its maximum, into column `part` of `dst`.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS Tensor src; Tensor dst; float factor;
#include "rowwise/team.glsl"

layout(constant_id = 2) const uint SRC_TYPE = TYPE_F32;
layout(constant_id = 3) const uint DST_TYPE = TYPE_F32;
layout(constant_id = 4) const bool MAXIMUM = false;

void main() {
    Team team = find_team();
    Address src = row_address(args.src, team.row);
    float nothing = MAXIMUM ? -INFINITY : 0;
    vec4 totals = vec4(nothing);
    for (uint first = 0; has_step(team, first); first += 4) {
        vec4 values[4];
        [[unroll]] for (uint i = 0; i < 4; i++) values[i] = load_step(team, first + i, SRC_TYPE, src, nothing);
        [[unroll]] for (uint i = 0; i < 4; i++) totals = MAXIMUM ? max(totals, values[i]) : totals + values[i];
    }
    float total = MAXIMUM ? team_max(max_of(totals)) : args.factor * team_sum(sum_of(totals));
    if (team.exists && LANE == 0) store_element(DST_TYPE, element_address(args.dst, uvec4(team.part, team.row)), total);
}
