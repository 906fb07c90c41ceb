// CUMSUM. `part_sums` has the sum of each part of each row, if rows have several.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS Tensor src; Tensor dst; Address part_sums;
#define NEIGHBOURING_COLUMNS
#include "rowwise/team.glsl"

// As many as one scan takes.
const uint STEPS = 4;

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
    vec4 own_sums, step_sums;
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        [[unroll]] for (uint i = 1; i < 4; i++) values[step][i] += values[step][i - 1];
        own_sums[step] = values[step].w;
    }
    vec4 earlier = team_scan(own_sums, step_sums);
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        store_step(team, step, TYPE_F32, row_address(args.dst, team.row), before + earlier[step] + values[step]);
        before += step_sums[step];
    }
}
