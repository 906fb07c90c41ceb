// Prepares activations for fragment_tiles.comp, a column to a workgroup: as f16, in the order in which that kernel
// multiplies them, padded to whole spans, and followed by an f32 factor. The factor undoes a scaling that keeps every
// value within f16's range, and carries the divisor of an RMS norm.
#include "lib/kernel.glsl"
#include "lib/reduce.glsl"
#include "lib/runs.glsl"

layout(constant_id = 2) const uint RUN_ORDER = ADJACENT;
layout(constant_id = 3) const bool NORMALISED = false;
// Whether columns start on multiples of 16 bytes and hold a multiple of 4 values.
layout(constant_id = 4) const bool ALIGNED = true;
// How many pieces of 8 values an invocation keeps in registers between its two passes. It reads the others twice.
layout(constant_id = 5) const uint KEPT = 2;
// Only if ALIGNED.
layout(constant_id = 6) const bool ACTIVATIONS_HANDED_OVER = false;
layout(constant_id = 7) const bool PACKED_HANDED_OVER = false;

ARGUMENTS(
    Tensor activations;
    Address norm_weights;
    uint column_bytes;
    float epsilon;
    Address packed;
)

#include "lib/handover.glsl"

// Zero past the row's end.
vec4 load_four(bool handed, Address row, uint first) {
    uint length = args.activations.shape.x;
    if (ALIGNED) return first < length ? glimpse(handed, advance(row, first, 4)) : vec4(0);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = first + i < length ? F32(advance(row, first + i, 4)).v : 0;
    return values;
}

// A span's pieces go by run, then by half of the run, then by unit.
uint first_of(uint piece) { return RUN_VALUES * run_position(RUN_ORDER, piece / 32 * 4 + piece % 4, piece / 8 % 4) + piece / 4 % 2 * 8; }

struct RawPiece {
    mat2x4 values;
    mat2x4 weights;
};

RawPiece load_piece(Address column, uint piece) {
    RawPiece raw;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        raw.weights[i] = NORMALISED && args.norm_weights != 0 ? load_four(false, args.norm_weights, first_of(piece) + 4 * i) : vec4(1);
        raw.values[i] = load_four(ACTIVATIONS_HANDED_OVER, column, first_of(piece) + 4 * i);
    }
    return raw;
}

float squares = 0;
vec4 largest = vec4(0);

// The piece's weighted values, which it adds to `squares` and `largest`.
mat2x4 measure(Address column, uint piece, RawPiece raw) {
    [[unroll]] for (uint i = 0; i < 2; i++) {
        vec4 values = await_again(ACTIVATIONS_HANDED_OVER, advance(column, first_of(piece) + 4 * i, 4), raw.values[i]);
        squares += dot(values, values);
        raw.values[i] = values * raw.weights[i];
        largest = max(largest, abs(raw.values[i]));
    }
    return raw.values;
}

layout(buffer_reference, scalar, buffer_reference_align = 16) writeonly buffer Piece { f16vec4 low; f16vec4 high; };

// Weights decode most cheaply as bytes 0 and 2 of a word, then bytes 1 and 3.
void store_piece(Address column, uint piece, mat2x4 values) {
    if (PACKED_HANDED_OVER) {
        uvec4 halves;
        [[unroll]] for (uint i = 0; i < 4; i++) halves[i] = packHalf2x16(i % 2 == 0 ? values[i / 2].xz : values[i / 2].yw);
        HandedU32x4(advance(column, piece, 16)).v = min(halves, NOT_YET - 1);
        return;
    }
    Piece at = Piece(advance(column, piece, 16));
    at.low = f16vec4(values[0].xzyw);
    at.high = f16vec4(values[1].xzyw);
}

void main() {
    uvec3 index = GROUP < args.activations.shape.y ? uvec3(GROUP, 0, 0) : unflatten(GROUP, args.activations.shape.yzw);
    Address column = row_address(args.activations, index);
    uint pieces = ceil_div(args.activations.shape.x, SPAN_VALUES) * (SPAN_VALUES / 8);
    RawPiece raw[KEPT];
    mat2x4 kept[KEPT];
    [[unroll]] for (uint i = 0; i < KEPT; i++) raw[i] = load_piece(column, i * THREADS + THREAD);
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = measure(column, i * THREADS + THREAD, raw[i]);
    [[dont_unroll]] for (uint piece = KEPT * THREADS + THREAD; piece < pieces; piece += THREADS) {
        measure(column, piece, load_piece(column, piece));
    }

    // A power of two, which loses nothing, brings the largest value to between 2^14 and 2^15.
    float top = group_max(max(max(largest.x, largest.y), max(largest.z, largest.w)));
    uint exponent = clamp(floatBitsToUint(top) >> 23, 32u, 254u) - 14;
    float factor = uintBitsToFloat(exponent << 23), scale = uintBitsToFloat(254 - exponent << 23);
    if (NORMALISED) factor *= inversesqrt(group_sum(squares) / args.activations.shape.x + args.epsilon);

    Address packed = advance(args.packed, GROUP, args.column_bytes);
    [[unroll]] for (uint i = 0; i < KEPT; i++) {
        if (i * THREADS + THREAD < pieces) store_piece(packed, i * THREADS + THREAD, kept[i] * scale);
    }
    [[dont_unroll]] for (uint piece = KEPT * THREADS + THREAD; piece < pieces; piece += THREADS) {
        store_piece(packed, piece, measure(column, piece, load_piece(column, piece)) * scale);
    }
    if (THREAD == 0) publish(PACKED_HANDED_OVER, advance(packed, pieces, 16), factor);
}
