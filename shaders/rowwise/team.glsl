// Gives each row, or each part of a long row, to a *team* of invocations: the shader's side of `ops::rowwise::Teams`.
// A team's size is an argument, so that one pipeline serves every row length. The includer defines OWN_ARGUMENTS.
#include "lib/divisor.glsl"
#include "lib/element.glsl"

ARGUMENTS(
    uint row_length;
    uint part_length;
    uint lanes_log2;
    uint by_quads;
    uint team_count;
    Divisor parts;
    Divisor rows;
    Divisor matrices;
    OWN_ARGUMENTS
)

#define LANES (1u << args.lanes_log2)
#define LANE (THREAD & LANES - 1)

// A team past the last has no columns, but must still take part in reductions.
struct Team {
    uvec3 row;
    uint row_number;
    uint part;
    uint first;
    uint end;
    bool exists;
};

Team find_team() {
    Team team;
    uint number = GLOBAL_THREAD >> args.lanes_log2;
    team.exists = number < args.team_count;
    number = min(number, args.team_count - 1);
    team.part = peel(number, args.parts);
    team.row_number = number;
    team.row.x = peel(number, args.rows);
    team.row.y = peel(number, args.matrices);
    team.row.z = number;
    team.first = team.part * args.part_length;
    team.end = team.exists ? min(team.first + args.part_length, args.row_length) : team.first;
    return team;
}

// In each step a team covers four columns an invocation.
bool has_step(Team team, uint step) { return team.first + 4 * LANES * step < team.end; }

uvec4 step_columns(Team team, uint step) {
    const uvec4 FOUR = uvec4(0, 1, 2, 3);
    return team.first + 4 * LANES * step + (args.by_quads != 0 ? 4 * LANE + FOUR : LANE + LANES * FOUR);
}

vec4 load_step(Team team, uint step, uint type, Address row, float padding) {
    uvec4 columns = step_columns(team, step);
    vec4 values = vec4(padding);
    if (args.by_quads != 0) {
        if (columns.x < team.end) values = load_quad(type, advance(row, columns.x, element_bytes(type)));
        return values;
    }
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (columns[i] < team.end) values[i] = load_element(type, advance(row, columns[i], element_bytes(type)));
    }
    return values;
}

void store_step(Team team, uint step, uint type, Address row, vec4 values) {
    uvec4 columns = step_columns(team, step);
    if (args.by_quads != 0) {
        if (columns.x < team.end) store_quad(type, advance(row, columns.x, element_bytes(type)), values);
        return;
    }
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (columns[i] < team.end) store_element(type, advance(row, columns[i], element_bytes(type)), values[i]);
    }
}

float sum_of(vec4 values) { return values.x + values.y + (values.z + values.w); }

float max_of(vec4 values) { return max(max(values.x, values.y), max(values.z, values.w)); }

shared float subgroup_totals[SUBGROUPS];

// Over each team. The whole workgroup must call it.
#define TEAM_REDUCTION(name, combine, over_subgroup, identity) \
    float name(float value) { \
        if (LANES < SUBGROUP_SIZE) { \
            for (uint step = 1; step < LANES; step *= 2) value = combine(value, subgroupShuffleXor(value, step)); \
            return value; \
        } \
        value = over_subgroup(value); \
        if (LANES == SUBGROUP_SIZE) return value; \
        barrier(); \
        if (THREAD % SUBGROUP_SIZE == 0) subgroup_totals[THREAD / SUBGROUP_SIZE] = value; \
        barrier(); \
        value = identity; \
        for (uint i = THREAD % SUBGROUP_SIZE; i < LANES / SUBGROUP_SIZE; i += SUBGROUP_SIZE) { \
            value = combine(value, subgroup_totals[(THREAD - LANE) / SUBGROUP_SIZE + i]); \
        } \
        return over_subgroup(value); \
    }
#define ADDED(a, b) ((a) + (b))
TEAM_REDUCTION(team_sum, ADDED, subgroupAdd, 0)
TEAM_REDUCTION(team_max, max, subgroupMax, -INFINITY)
