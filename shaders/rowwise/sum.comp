// Sums each part of each row, into column `part` of `dst`.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS Tensor src; Tensor dst; float factor;
#include "rowwise/team.glsl"

layout(constant_id = 2) const uint SRC_TYPE = TYPE_F32;
layout(constant_id = 3) const uint DST_TYPE = TYPE_F32;

void main() {
    Team team = find_team();
    Address src = row_address(args.src, team.row);
    vec4 sums = vec4(0);
    for (uint step = 0; has_step(team, step); step += 2) {
        sums += load_step(team, step, SRC_TYPE, src, 0) + load_step(team, step + 1, SRC_TYPE, src, 0);
    }
    float sum = team_sum(sum_of(sums));
    if (!team.exists || LANE != 0) return;
    store_element(DST_TYPE, element_address(args.dst, uvec4(team.part, team.row)), args.factor * sum);
}
