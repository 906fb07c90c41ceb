// Float weights times a few columns, all in f32. A *team* of invocations computes one pair of rows.
#pragma variants FLOAT_FORMAT
#include "lib/kernel.glsl"
#include "lib/reduce.glsl"
#include "product/product.glsl"

layout(constant_id = 10) const bool NORMALISED = false;
layout(constant_id = 11) const uint COLUMNS = 1;
// At least COLUMNS, and either within a subgroup or the whole workgroup.
layout(constant_id = 12) const uint TEAM_SIZE = 32;

// Steps of four values whose loads are issued together.
const uint DEPTH = 4;

shared vec2 subgroup_sums[2 * COLUMNS][SUBGROUPS];

vec4 load_four(Address row, uint first) {
    uint length = args.weights.shape.x;
    if (ALIGNED) return first < length ? F32x4(advance(row, first, 4)).v : vec4(0);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = first + i < length ? F32(advance(row, first + i, 4)).v : 0;
    return values;
}

// `slot` tells one call from another.
vec2 team_sum(vec2 value, uint slot) {
    if (TEAM_SIZE <= SUBGROUP_SIZE) return cluster_sum(value, TEAM_SIZE);
    subgroup_sums[slot][gl_SubgroupID] = subgroupAdd(value);
    barrier();
    value = vec2(0);
    [[unroll]] for (uint i = 0; i < SUBGROUPS; i++) value += subgroup_sums[slot][i];
    return value;
}

void main() {
    Columns columns = nth_vectors(GROUP / args.parts, COLUMNS);
    uint pair = (GROUP % args.parts * THREADS + THREAD) / TEAM_SIZE, member = THREAD % TEAM_SIZE;
    Row rows[2] = {pair_row(columns.matrix, pair, 0), pair_row(columns.matrix, pair, 1)};
    Address inputs[COLUMNS];
    vec2 sums[COLUMNS];
    float squares[COLUMNS];
    [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
        inputs[column] = row_address(args.activations, column_index(columns.first + min(column, columns.count - 1)));
        sums[column] = vec2(0);
        squares[column] = 0;
    }
    bool finishes = member < columns.count && pair < pair_count();
    Ending ending;
    if (finishes) ending = load_ending(pair, column_index(columns.first + member));

    for (uint start = 4 * member; start < args.weights.shape.x; start += 4 * TEAM_SIZE * DEPTH) {
        vec4 weights[DEPTH][2];
        [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) {
            uint first = start + 4 * TEAM_SIZE * depth;
            [[unroll]] for (uint which = 0; which < 2; which++) {
                weights[depth][which] = first < args.weights.shape.x ? row_values(rows[which], first) : vec4(0);
            }
        }
        [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
            uint first = start + 4 * TEAM_SIZE * depth;
            vec4 values = load_four(inputs[column], first);
            squares[column] += dot(values, values);
            if (NORMALISED && args.norm_weights != 0) values *= load_four(args.norm_weights, first);
            sums[column] += vec2(dot(weights[depth][0], values), dot(weights[depth][1], values));
        }
    }

    vec2 own_sums;
    [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
        vec2 total = team_sum(sums[column], column);
        if (NORMALISED) total *= inverse_rms(team_sum(vec2(squares[column]), COLUMNS + column).x);
        if (column == 0 || column == member) own_sums = total;
    }
    if (finishes) finish(columns, ending, own_sums);
}
