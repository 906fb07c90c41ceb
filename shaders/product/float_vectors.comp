// Float weights times a few columns, all in f32. A team lies within a subgroup, or is the whole workgroup.
#pragma variants FLOAT_FORMAT
#include "lib/kernel.glsl"
#include "product/vectors.glsl"

// Steps of four values whose loads are issued together.
const uint DEPTH = 4;

shared vec2 subgroup_sums[2 * COLUMNS][SUBGROUPS];

vec4 load_weights(Row row, uint first) {
    return ALIGNED ? load_float4(FORMAT, advance(row.body, within_row(first), BLOCK_BYTES)) : row_values(row, first);
}

// Zero past the row's end.
vec4 load_four(bool handed, Address row, uint first) {
    uint length = args.weights.shape.x;
    if (ALIGNED) return mix(vec4(0), glimpse(handed, advance(row, within_row(first), 4)), bvec4(first < length));
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        Address at = advance(row, first + i, 4);
        values[i] = first + i < length ? uintBitsToFloat(await_word(handed, awaits(ACTIVATIONS), at)) : 0;
    }
    return values;
}

// `slot` tells one call from another.
vec2 team_sum(vec2 value, uint slot) {
    if (TEAM_SIZE <= SUBGROUP_SIZE) return cluster_sum(value, TEAM_SIZE);
    subgroup_sums[slot][gl_SubgroupID] = cluster_sum(value, SUBGROUP_SIZE);
    barrier();
    value = vec2(0);
    [[unroll]] for (uint i = 0; i < SUBGROUPS; i++) value += subgroup_sums[slot][i];
    return value;
}

Row rows[2];
Address inputs[COLUMNS];
vec2 sums[COLUMNS];
float squares[COLUMNS];

void accumulate(uint start) {
    vec4 weights[DEPTH][2], norm_weights[DEPTH], values[DEPTH];
    [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) {
        uint first = start + 4 * TEAM_SIZE * depth;
        [[unroll]] for (uint which = 0; which < 2; which++) weights[depth][which] = load_weights(rows[which], first);
        if (NORM == WEIGHTED_NORM) norm_weights[depth] = load_four(false, args.norm_weights, first);
    }
    [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
        [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) {
            values[depth] = load_four(ACTIVATIONS_HANDED_OVER, inputs[column], start + 4 * TEAM_SIZE * depth);
        }
        [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) {
            Address at = advance(inputs[column], start + 4 * TEAM_SIZE * depth, 4);
            vec4 four = await_again(ALIGNED && ACTIVATIONS_HANDED_OVER, awaits(ACTIVATIONS), at, values[depth]);
            squares[column] += dot(four, four);
            if (NORM == WEIGHTED_NORM) four *= norm_weights[depth];
            sums[column] += vec2(dot(weights[depth][0], four), dot(weights[depth][1], four));
        }
    }
}

void main() {
    uint set = GROUP, pair = (peel(set, args.parts) * THREADS + THREAD) / TEAM_SIZE;
    Columns columns = nth_vectors(set, COLUMNS, ROUTING_HANDED_OVER);
    rows = Row[](pair_row(columns.matrix, pair, 0), pair_row(columns.matrix, pair, 1));
    [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
        inputs[column] = row_address(args.activations, nth_column(columns, column));
        sums[column] = vec2(0);
        squares[column] = 0;
    }
    uvec3 own_column = nth_column(columns, MEMBER);
    Ending ending = load_ending(columns, min(pair, pair_count() - 1), own_column);

    for (uint start = 4 * MEMBER; start < args.weights.shape.x; start += 4 * TEAM_SIZE * DEPTH) accumulate(start);

    vec2 own_sums;
    [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
        vec2 total = team_sum(sums[column], column);
        if (NORM != NO_NORM) total *= inverse_rms(team_sum(vec2(squares[column]), COLUMNS + column).x);
        if (column == 0 || column == MEMBER) own_sums = total;
    }
    if (MEMBER < columns.count && pair < pair_count()) finish(columns, pair, own_column, ending, own_sums);
}
