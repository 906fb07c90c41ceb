// Ops that need two sums over a row before they can change any of it. As in soft_max.comp, a row of several parts takes
// two runs, of which the first has no `dst`.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS Tensor a; Tensor b; float parameter; Tensor dst; Address partials;
#include "rowwise/team.glsl"

// As `ops::rowwise::norms::Kind`. In the last two, `a` is the gradient.
const uint UNIT_LENGTH = 0, STANDARDISE = 1, RMS_NORM_BACK = 2, SOFT_MAX_BACK = 3;

layout(constant_id = 2) const uint STEPS = 4;
layout(constant_id = 3) const uint KIND = UNIT_LENGTH;

vec4 a[STEPS], b[STEPS];

// For STANDARDISE the second sum is of squares about the part's own mean, which loses no digits to a large one.
vec2 sums_of_part(Team team) {
    vec4 first = vec4(0), second = vec4(0);
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        first += KIND == STANDARDISE ? a[step] : a[step] * b[step];
        second += b[step] * b[step];
    }
    float sum = team_sum(sum_of(first));
    if (KIND == UNIT_LENGTH || KIND == SOFT_MAX_BACK) return vec2(sum, 0);
    if (KIND == STANDARDISE) {
        float mean = sum / max(team.end - team.first, 1);
        second = vec4(0);
        [[unroll]] for (uint step = 0; step < STEPS; step++) {
            vec4 deviations = mix(vec4(0), a[step] - mean, step_exists(team, step));
            second += deviations * deviations;
        }
    }
    return vec2(sum, team_sum(sum_of(second)));
}

vec2 combine_parts(Address partials) {
    vec2 sums = vec2(0);
    for (uint part = LANE; part < args.parts.value; part += LANES) sums += F32x2(partials + 8 * part).v;
    sums.x = team_sum(sums.x);
    for (uint part = LANE; KIND == STANDARDISE && part < args.parts.value; part += LANES) {
        float count = min(args.part_length, args.row_length - part * args.part_length);
        float between_means = F32(partials + 8 * part).v / count - sums.x / args.row_length;
        sums.y += count * between_means * between_means;
    }
    return vec2(sums.x, team_sum(sums.y));
}

vec4 result(vec4 a, vec4 b, vec2 sums) {
    vec2 means = sums / args.row_length;
    switch (KIND) {
    case UNIT_LENGTH: return a / max(sqrt(sums.x), args.parameter);
    case STANDARDISE: return (a - means.x) * inversesqrt(means.y + args.parameter);
    case RMS_NORM_BACK: return (a - b * (means.x / (means.y + args.parameter))) * inversesqrt(means.y + args.parameter);
    default: return args.parameter * (a - sums.x) * b;
    }
}

void main() {
    Team team = find_team();
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        a[step] = load_step(team, step, TYPE_F32, row_address(args.a, team.row), 0);
        b[step] = KIND < RMS_NORM_BACK ? a[step] : load_step(team, step, TYPE_F32, row_address(args.b, team.row), 0);
    }
    Address partials = advance(args.partials, team.row_number, 8 * args.parts.value);
    vec2 sums = args.partials != 0 && args.dst.at != 0 ? combine_parts(partials) : sums_of_part(team);
    if (args.dst.at == 0) {
        if (team.exists && LANE == 0) F32x2(partials + 8 * team.part).v = sums;
        return;
    }
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        store_step(team, step, TYPE_F32, row_address(args.dst, team.row), result(a[step], b[step], sums));
    }
}
