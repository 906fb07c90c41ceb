// SOFT_MAX. A team holds its part of a row in registers. A row of several parts takes two runs: the first, with no
// `dst`, leaves each part's maximum and sum in `partials`.
#include "lib/kernel.glsl"
#include "lib/alibi.glsl"

#define OWN_ARGUMENTS \
    Tensor logits; Tensor mask; Address sinks; Alibi alibi; float scale; Tensor dst; Address partials;
#include "rowwise/team.glsl"

layout(constant_id = 2) const uint STEPS = 8;
layout(constant_id = 3) const uint MASK_TYPE = TYPE_F16;
layout(constant_id = 4) const bool LOGARITHM = false;

// Stands for the maximum of nothing but -inf, which could not be subtracted.
const float LOWEST = -3e38;

vec4 values[STEPS];

// Returns the invocation's largest.
float load_logits(Team team) {
    Address logits = row_address(args.logits, team.row);
    // Nothing is used before all are asked for, so that the loads overlap.
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        values[step] = has_step(team, step) ? load_step(team, step, TYPE_F32, logits, 0) : vec4(0);
    }
    [[unroll]] for (uint step = 0; step < STEPS; step++) values[step] *= args.scale;
    if (args.mask.at != 0) {
        Address mask = row_address(args.mask, uvec3(team.row.x, team.row.yz % args.mask.shape.zw));
        float slope = alibi_slope(args.alibi, team.row.y);
        [[unroll]] for (uint step = 0; step < STEPS; step++) {
            if (has_step(team, step)) values[step] += slope * load_step(team, step, MASK_TYPE, mask, 0);
        }
    }
    float largest = LOWEST;
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        if (!has_step(team, step)) continue;
        values[step] = mix(vec4(-INFINITY), values[step], step_exists(team, step));
        largest = max(largest, max_of(values[step]));
    }
    return largest;
}

// The maximum and the sum of a whole row, from those of its parts.
vec2 combine_parts(Address partials) {
    float largest = LOWEST, sum = 0;
    for (uint part = LANE; part < args.parts.value; part += LANES) largest = max(largest, F32(partials + 8 * part).v);
    largest = team_max(largest);
    for (uint part = LANE; part < args.parts.value; part += LANES) {
        vec2 partial = F32x2(partials + 8 * part).v;
        sum += partial.y * exp(partial.x - largest);
    }
    return vec2(largest, team_sum(sum));
}

void main() {
    Team team = find_team();
    float sink = args.sinks != 0 ? F32(args.sinks + 4 * team.row.y).v : -INFINITY;
    float largest = team_max(max(load_logits(team), sink)), sum = 0;
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        if (!has_step(team, step)) continue;
        vec4 powers = exp(values[step] - largest);
        if (!LOGARITHM) values[step] = powers;
        sum += sum_of(powers);
    }

    Address partials = advance(args.partials, team.row_number, 8 * args.parts.value);
    vec2 whole = args.partials != 0 && args.dst.at != 0 ? combine_parts(partials) : vec2(largest, team_sum(sum));
    if (args.dst.at == 0) {
        if (team.exists && LANE == 0) F32x2(partials + 8 * team.part).v = whole;
        return;
    }
    float factor = exp(largest - whole.x) / (whole.y + exp(sink - whole.x));
    Address dst = row_address(args.dst, team.row);
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        if (!has_step(team, step)) continue;
        vec4 results = LOGARITHM ? values[step] - whole.x - log(whole.y) : values[step] * factor;
        store_step(team, step, TYPE_F32, dst, results);
    }
}
