// TOP_K and ARGMAX. A team finds the `count` largest values of its part, by searching for a rank that parts them from
// the rest. While a row has several parts, the values go to `dst_values` for another round.
// The workgroup is one team or one subgroup, so all of it ends the search together.
#include "lib/kernel.glsl"
#include "rowwise/keys.glsl"

#define OWN_ARGUMENTS Tensor src; Tensor src_columns; Tensor dst_values; Tensor dst_columns; uint count;
#include "rowwise/team.glsl"

layout(constant_id = 2) const uint STEPS = 4;
// As `ops::rowwise::select::Search`.
const uint ONE = 0, BISECTING = 1, BY_DIGITS = 2;
layout(constant_id = 3) const uint SEARCH = BISECTING;

const uint ABSENT = ~0u;

// Low for large values.
uvec4 ranks[STEPS];

uint own_below(uint limit) {
    uvec4 counts = uvec4(0);
    [[unroll]] for (uint step = 0; step < STEPS; step++) counts += uvec4(lessThan(ranks[step], uvec4(limit)));
    return counts.x + counts.y + counts.z + counts.w;
}

void select_column(Team team, uint place, uint column, uint rank) {
    uvec4 index = uvec4(team.part * args.count + place, team.row);
    if (args.src_columns.at != 0) column = U32(element_address(args.src_columns, uvec4(column, team.row))).v;
    U32(element_address(args.dst_columns, index)).v = column;
    if (args.dst_values.at != 0) F32(element_address(args.dst_values, index)).v = value_of(rank, true);
}

uint own_least() {
    uvec4 least = uvec4(ABSENT);
    [[unroll]] for (uint step = 0; step < STEPS; step++) least = min(least, ranks[step]);
    return min(min(least.x, least.y), min(least.z, least.w));
}

uint team_least() { return ~team_max(~own_least()); }

// Of equal values, the last wins.
void select_one(Team team) {
    uint rank = team_least();
    uvec4 last = uvec4(0);
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        last = mix(last, step_columns(team, step), equal(ranks[step], uvec4(rank)));
    }
    uint column = team_max(max(max(last.x, last.y), max(last.z, last.w)));
    if (team.exists && LANE == 0) select_column(team, 0, column, rank);
}

// What a search finds: `below` ranks, no more than are wanted, lie below the limit, and any that are missing equal it.
uint limit, below;

// A rank up to which `count` lie, if the team has so many invocations: the worst of their best.
uint enough_up_to() {
    if (args.count > min(LANES, SUBGROUP_SIZE)) return team_max(args.count <= LANES ? own_least() : ABSENT);
    uint worst = own_least();
    for (uint step = 1; step < args.count; step *= 2) worst = max(worst, subgroupShuffleXor(worst, step));
    return ~team_max(~worst);
}

void bisect(uint wanted) {
    limit = team_least();
    uint highest = min(enough_up_to(), ABSENT - 1);
    while (!subgroupAll(below == wanted || limit == highest)) {
        uint middle = highest - (highest - limit) / 2, found = team_sum(own_below(middle));
        bool searching = below < wanted && limit < highest, raise = searching && found <= wanted;
        highest = searching && !raise ? middle - 1 : highest;
        limit = raise ? middle : limit;
        below = raise ? found : below;
    }
}

const uint DIGITS = 256;
shared uint digit_counts[DIGITS];
shared uvec2 found_digit;

// Finds the last wanted rank a byte at a time, from the highest. The team has an invocation for each digit.
void search_by_digits(uint wanted) {
    limit = 0;
    [[dont_unroll]] for (int shift = 24; shift >= 0; shift -= 8) {
        if (THREAD < DIGITS) digit_counts[THREAD] = 0;
        barrier();
        [[unroll]] for (uint step = 0; step < STEPS; step++) [[unroll]] for (uint i = 0; i < 4; i++) {
            uint digit = (ranks[step][i] ^ limit) >> shift;
            if (digit < DIGITS && ranks[step][i] != ABSENT) atomicAdd(digit_counts[digit], 1);
        }
        barrier();
        vec4 unused;
        uint own = THREAD < DIGITS ? digit_counts[THREAD] : 0, before = below + uint(team_scan(vec4(own), unused).x);
        if (before < wanted && wanted <= before + own) found_digit = uvec2(THREAD, before);
        barrier();
        limit |= found_digit.x << shift;
        below = found_digit.y;
    }
}

void select_several(Team team) {
    uint wanted = min(args.count, team.end - team.first);
    below = 0;
    if (SEARCH == BY_DIGITS) search_by_digits(wanted);
    else if (args.count == args.row_length) limit = ABSENT - 1;
    else bisect(wanted);
    uint own = own_below(limit), own_ties = own_below(limit + 1) - own;
    vec4 totals, earlier = team_scan(vec4(own, own_ties, 0, 0), totals);
    uint place = uint(earlier.x), tie_place = uint(totals.x + earlier.y);
    uint candidates = 0;
    [[unroll]] for (uint i = 0; i < 4 * STEPS; i++) candidates |= uint(ranks[i / 4][i % 4] <= limit) << i;
    // A loop, since most of the code of an unrolled one would be fetched for a single invocation.
    [[dont_unroll]] for (; team.exists && candidates != 0; candidates &= candidates - 1) {
        uint n = findLSB(candidates), rank = ranks[0].x;
        [[unroll]] for (uint i = 1; i < 4 * STEPS; i++) rank = i == n ? ranks[i / 4][i % 4] : rank;
        uvec4 columns = step_columns(team, n / 4);
        uint column = columns.x + n % 4 * (columns.y - columns.x);
        if (rank < limit || tie_place < wanted) select_column(team, rank < limit ? place++ : tie_place++, column, rank);
    }
}

void main() {
    Team team = find_team();
    vec4 values[STEPS];
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        values[step] = load_step(team, step, TYPE_F32, row_address(args.src, team.row), 0);
    }
    [[unroll]] for (uint step = 0; step < STEPS; step++) {
        [[unroll]] for (uint i = 0; i < 4; i++) ranks[step][i] = min(rank_of(values[step][i], true), ABSENT - 1);
        ranks[step] = mix(uvec4(ABSENT), ranks[step], step_exists(team, step));
    }
    if (SEARCH == ONE) select_one(team);
    else select_several(team);
}
