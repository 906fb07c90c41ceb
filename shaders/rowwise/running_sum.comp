// CUMSUM. `part_sums` has the sum of each part of each row, if rows have several.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS Tensor src; Tensor dst; Address part_sums;
#define NEIGHBOURING_COLUMNS
#include "rowwise/team.glsl"

layout(constant_id = 2) const uint STEPS = 4;

void main() {
    Team team = find_team();
    vec4 values[STEPS];
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        values[step] = load_step(team, step, TYPE_F32, row_address(args.src, team.row), 0);
    }
    float before = 0;
    if (args.part_sums != 0) {
        Address part_sums = advance(args.part_sums, team.row_number, 4 * args.parts.value);
        for (uint part = LANE; part < team.part; part += LANES) before += F32(part_sums + 4 * part).v;
        before = team_sum(before);
    }
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        if (4 * LANES * step >= args.part_length) continue;
        vec4 sums = values[step];
        [[unroll]] for (uint i = 1; i < 4; i++) sums[i] += sums[i - 1];
        vec2 scanned = team_scan(sums.w);
        store_step(team, step, TYPE_F32, row_address(args.dst, team.row), before + scanned.x + sums);
        before += scanned.y;
    }
}
