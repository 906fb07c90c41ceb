// Any of these, in this order, on each row: a norm, a factor, an addend, RoPE, and a store at a given row number.
// A *team* of invocations takes a row.
#include "lib/kernel.glsl"
#include "lib/reduce.glsl"
#include "lib/rotation.glsl"

// One more than `graph::Norm`.
const uint NO_NORM = 0, RMS = 1, LAYER = 2;

layout(constant_id = 2) const uint NORM = NO_NORM;
layout(constant_id = 3) const uint ROTATION = NOT_ROTATED;
layout(constant_id = 4) const uint SOURCE_TYPE = TYPE_F32;
layout(constant_id = 5) const uint DST_TYPE = TYPE_F32;
// Within a subgroup, or the whole workgroup.
layout(constant_id = 6) const uint TEAM_SIZE = 32;
// Whether all is f32 and can be read four at a time. Never with ROTATION.
layout(constant_id = 7) const bool WIDE = false;

ARGUMENTS(
    Tensor source;
    Tensor factors;
    Tensor addends;
    Tensor dst;
    // Which of dst's matrices each matrix goes to.
    Address dst_numbers;
    Address rope_table;
    uint dst_number_stride;
    uint turning_pairs;
    uint rope_offset;
    float epsilon;
)

// An invocation takes four neighbours at a time if WIDE, else a pair: its *piece*.
const uint PIECE = WIDE ? 4 : 2;
// So many pieces stay in registers between the passes. The others are read again.
const uint KEPT = 4;

uvec2 elements_of(uint piece) {
    return ROTATION == NOT_ROTATED ? PIECE * piece + uvec2(0, 1) : rotation_pair(ROTATION, piece, args.turning_pairs, args.rope_offset);
}

bvec4 inside(uint piece) {
    return WIDE ? bvec4(4 * piece < args.source.shape.x) : bvec4(lessThan(elements_of(piece), args.source.shape.xx), false, false);
}

// Zero outside the row.
vec4 load_piece(uint type, Address row, uint stride, uint piece) {
    if (WIDE) return inside(piece).x ? F32x4(advance(row, piece, 16)).v : vec4(0);
    vec4 values = vec4(0);
    [[unroll]] for (uint i = 0; i < 2; i++) {
        if (inside(piece)[i]) values[i] = load_float(type, advance(row, elements_of(piece)[i], stride));
    }
    return values;
}

vec4 load_operand(Tensor operand, uvec3 row, uint piece, float absent) {
    if (operand.at == 0) return vec4(absent);
    return load_piece(TYPE_F32, row_address(operand, row % operand.shape.yzw), operand.stride.x, piece);
}

float team_sum(float value) { return TEAM_SIZE <= SUBGROUP_SIZE ? cluster_sum(value, TEAM_SIZE) : group_sum(value); }

uvec3 row;
Address source, dst;

vec4 load_source(uint piece) { return load_piece(SOURCE_TYPE, source, args.source.stride.x, piece); }

// What a piece needs besides its values.
struct Operands {
    vec4 factors;
    vec4 addends;
    vec2 turn;
};

Operands load_operands(uint piece) {
    vec2 turn = ROTATION == NOT_ROTATED ? vec2(0) : load_turn(args.rope_table, row.y, piece, args.turning_pairs);
    return Operands(load_operand(args.factors, row, piece, 1), load_operand(args.addends, row, piece, 0), turn);
}

void store_piece(uint piece, vec4 normalised, Operands operands) {
    vec4 values = normalised * operands.factors + operands.addends;
    if (ROTATION != NOT_ROTATED && piece < args.turning_pairs) values.xy = rotate(values.xy, operands.turn);
    if (WIDE) {
        if (inside(piece).x) F32x4(advance(dst, piece, 16)).v = values;
    } else [[unroll]] for (uint i = 0; i < 2; i++) {
        if (inside(piece)[i]) store_float(DST_TYPE, advance(dst, elements_of(piece)[i], args.dst.stride.x), values[i]);
    }
}

float squared_deviation(vec4 values, float mean, uint piece) {
    vec4 deviation = mix(vec4(0), values - mean, inside(piece));
    return dot(deviation, deviation);
}

void main() {
    row = unflatten(GROUP * (THREADS / TEAM_SIZE) + THREAD / TEAM_SIZE, args.source.shape.yzw);
    bool spare = row.z >= args.source.shape.w;
    if (spare) row = uvec3(0);
    source = row_address(args.source, row);
    uint member = THREAD % TEAM_SIZE, pieces = ceil_div(args.source.shape.x, PIECE), later = member + KEPT * TEAM_SIZE;

    vec4 kept[KEPT];
    Operands operands[KEPT];
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = load_source(member + i * TEAM_SIZE);
    [[unroll]] for (uint i = 0; i < KEPT; i++) operands[i] = load_operands(member + i * TEAM_SIZE);
    uint matrix = args.dst_numbers == 0 ? row.y : U32(advance(args.dst_numbers, row.y, args.dst_number_stride)).v;

    float mean = 0, scale = 1;
    if (NORM == LAYER) {
        vec4 sums = vec4(0);
        [[unroll]] for (uint i = 0; i < KEPT; i++) sums += kept[i];
        for (uint piece = later; piece < pieces; piece += TEAM_SIZE) sums += load_source(piece);
        mean = team_sum(sums.x + sums.y + sums.z + sums.w) / args.source.shape.x;
    }
    if (NORM != NO_NORM) {
        float squares = 0;
        [[unroll]] for (uint i = 0; i < KEPT; i++) squares += squared_deviation(kept[i], mean, member + i * TEAM_SIZE);
        for (uint piece = later; piece < pieces; piece += TEAM_SIZE) squares += squared_deviation(load_source(piece), mean, piece);
        scale = inversesqrt(team_sum(squares) / args.source.shape.x + args.epsilon);
    }

    if (spare || matrix >= args.dst.shape.z) return;
    dst = row_address(args.dst, uvec3(row.x, matrix, row.z));
    [[unroll]] for (uint i = 0; i < KEPT; i++) store_piece(member + i * TEAM_SIZE, (kept[i] - mean) * scale, operands[i]);
    for (uint piece = later; piece < pieces; piece += TEAM_SIZE) {
        store_piece(piece, (load_source(piece) - mean) * scale, load_operands(piece));
    }
}
