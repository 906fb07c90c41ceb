// Any of these, in this order, on each row: a norm, a factor, an addend, RoPE, and a store at a given row number.
// A *team* of invocations takes a row.
#include "lib/kernel.glsl"
#include "lib/divisor.glsl"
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
// Whether all can be read four at a time. Never with ROTATION.
layout(constant_id = 7) const bool WIDE = false;
layout(constant_id = 8) const bool SOURCE_HANDED_OVER = false;
layout(constant_id = 9) const bool ADDENDS_HANDED_OVER = false;
layout(constant_id = 10) const bool DST_HANDED_OVER = false;
// How many pieces an invocation keeps in registers between the passes. It reads the others again.
layout(constant_id = 11) const uint KEPT = 4;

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
    Divisor rows;
    Divisor matrices;
)

#include "lib/handover.glsl"

// An invocation takes four neighbours at a time if WIDE, else a pair: its *piece*.
const uint PIECE = WIDE ? 4 : 2;

uvec2 elements_of(uint piece) {
    if (ROTATION == NOT_ROTATED) return PIECE * piece + uvec2(0, 1);
    return rotation_pair(ROTATION, piece, args.turning_pairs, args.rope_offset);
}

bvec4 inside(uint piece) {
    if (WIDE) return bvec4(4 * piece < args.source.shape.x);
    return bvec4(lessThan(elements_of(piece), args.source.shape.xx), false, false);
}

// Zero outside the row. A first try, if it is handed over.
vec4 glimpse_piece(bool handed, uint type, Address row, uint stride, uint piece) {
    if (WIDE && type != TYPE_F32) return inside(piece).x ? load_float4(type, advance(row, piece, 8)) : vec4(0);
    if (WIDE) return inside(piece).x ? glimpse(handed, advance(row, piece, 16)) : vec4(0);
    vec4 values = vec4(0);
    [[unroll]] for (uint i = 0; i < 2; i++) {
        Address at = advance(row, elements_of(piece)[i], stride);
        if (inside(piece)[i]) values[i] = handed ? uintBitsToFloat(HandedU32(at).v) : load_float(type, at);
    }
    return values;
}

vec4 await_piece(bool handed, Address row, uint stride, uint piece, vec4 values) {
    if (handed) while (must_wait(largest_of(floatBitsToUint(values)))) {
        values = glimpse_piece(true, TYPE_F32, row, stride, piece);
    }
    return values;
}

// Operands seldom repeat other than along dimensions of one, which needs no division.
Address operand_row(Tensor operand, uvec3 row) {
    row *= min(operand.shape.yzw - 1, 1);
    if (any(greaterThanEqual(row, operand.shape.yzw))) row %= operand.shape.yzw;
    return row_address(operand, row);
}

float team_sum(float value) { return TEAM_SIZE <= SUBGROUP_SIZE ? cluster_sum(value, TEAM_SIZE) : group_sum(value); }

uvec3 row;
Address source, factors, addends, dst;

vec4 glimpse_source(uint piece) {
    return glimpse_piece(SOURCE_HANDED_OVER, SOURCE_TYPE, source, args.source.stride.x, piece);
}

vec4 await_source(uint piece, vec4 values) {
    return await_piece(SOURCE_HANDED_OVER, source, args.source.stride.x, piece, values);
}

vec4 load_source(uint piece) { return await_source(piece, glimpse_source(piece)); }

// What a piece needs besides its values.
struct Operands {
    vec4 factors;
    vec4 addends;
    vec2 turn;
};

Operands load_operands(uint piece) {
    return Operands(
        args.factors.at == 0 ? vec4(1) : glimpse_piece(false, TYPE_F32, factors, args.factors.stride.x, piece),
        args.addends.at == 0 ? vec4(0)
                             : glimpse_piece(ADDENDS_HANDED_OVER, TYPE_F32, addends, args.addends.stride.x, piece),
        ROTATION == NOT_ROTATED ? vec2(0) : load_turn(args.rope_table, row.y, piece, args.turning_pairs));
}

void store_piece(uint piece, vec4 normalised, Operands operands) {
    vec4 values = normalised * operands.factors;
    values += await_piece(ADDENDS_HANDED_OVER, addends, args.addends.stride.x, piece, operands.addends);
    if (ROTATION != NOT_ROTATED && piece < args.turning_pairs) values.xy = rotate(values.xy, operands.turn);
    if (WIDE && DST_TYPE != TYPE_F32) {
        if (inside(piece).x) store_narrow4(DST_TYPE, advance(dst, piece, 8), values);
    } else if (WIDE) {
        if (inside(piece).x) publish(DST_HANDED_OVER, advance(dst, piece, 16), values);
    } else [[unroll]] for (uint i = 0; i < 2; i++) {
        Address at = advance(dst, elements_of(piece)[i], args.dst.stride.x);
        if (!inside(piece)[i]) continue;
        if (DST_HANDED_OVER) publish(true, at, values[i]);
        else store_float(DST_TYPE, at, values[i]);
    }
}

float squared_deviation(vec4 values, float mean, uint piece) {
    vec4 deviation = mix(vec4(0), values - mean, inside(piece));
    return dot(deviation, deviation);
}

void main() {
    row.z = GROUP * (THREADS / TEAM_SIZE) + THREAD / TEAM_SIZE;
    row.x = peel(row.z, args.rows);
    row.y = peel(row.z, args.matrices);
    bool spare = row.z >= args.source.shape.w;
    if (spare) row = uvec3(0);
    source = row_address(args.source, row);
    if (args.factors.at != 0) factors = operand_row(args.factors, row);
    if (args.addends.at != 0) addends = operand_row(args.addends, row);
    uint member = THREAD % TEAM_SIZE, pieces = ceil_div(args.source.shape.x, PIECE), later = member + KEPT * TEAM_SIZE;

    vec4 kept[KEPT];
    Operands operands[KEPT];
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = glimpse_source(member + i * TEAM_SIZE);
    [[unroll]] for (uint i = 0; i < KEPT; i++) operands[i] = load_operands(member + i * TEAM_SIZE);
    uint matrix = args.dst_numbers == 0 ? row.y : U32(advance(args.dst_numbers, row.y, args.dst_number_stride)).v;
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = await_source(member + i * TEAM_SIZE, kept[i]);

    float mean = 0, scale = 1;
    if (NORM == LAYER) {
        vec4 sums = vec4(0);
        [[unroll]] for (uint i = 0; i < KEPT; i++) sums += kept[i];
        [[dont_unroll]] for (uint piece = later; piece < pieces; piece += TEAM_SIZE) sums += load_source(piece);
        mean = team_sum(sums.x + sums.y + sums.z + sums.w) / args.source.shape.x;
    }
    if (NORM != NO_NORM) {
        float squares = 0;
        [[unroll]] for (uint i = 0; i < KEPT; i++) squares += squared_deviation(kept[i], mean, member + i * TEAM_SIZE);
        [[dont_unroll]] for (uint piece = later; piece < pieces; piece += TEAM_SIZE) {
            squares += squared_deviation(load_source(piece), mean, piece);
        }
        scale = inversesqrt(team_sum(squares) / args.source.shape.x + args.epsilon);
    }

    if (spare || matrix >= args.dst.shape.z) return;
    dst = row_address(args.dst, uvec3(row.x, matrix, row.z));
    [[unroll]] for (uint i = 0; i < KEPT; i++) {
        store_piece(member + i * TEAM_SIZE, (kept[i] - mean) * scale, operands[i]);
    }
    [[dont_unroll]] for (uint piece = later; piece < pieces; piece += TEAM_SIZE) {
        store_piece(piece, (load_source(piece) - mean) * scale, load_operands(piece));
    }
}
