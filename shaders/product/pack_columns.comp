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

ARGUMENTS(
    Tensor activations;
    Address norm_weights;
    uint column_bytes;
    float epsilon;
    Address packed;
)

vec4 load_four(Address row, uint first) {
    uint length = args.activations.shape.x;
    if (ALIGNED) return first < length ? F32x4(advance(row, first, 4)).v : vec4(0);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = first + i < length ? F32(advance(row, first + i, 4)).v : 0;
    return values;
}

// A span's pieces go by run, then by half of the run, then by unit.
mat2x4 load_piece(Address column, uint piece, inout float squares, inout vec4 largest) {
    uint first = RUN_VALUES * run_position(RUN_ORDER, piece / 32 * 4 + piece % 4, piece / 8 % 4) + piece / 4 % 2 * 8;
    mat2x4 values;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        values[i] = load_four(column, first + 4 * i);
        squares += dot(values[i], values[i]);
        if (NORMALISED && args.norm_weights != 0) values[i] *= load_four(args.norm_weights, first + 4 * i);
        largest = max(largest, abs(values[i]));
    }
    return values;
}

layout(buffer_reference, scalar, buffer_reference_align = 16) writeonly buffer Piece { f16vec4 low; f16vec4 high; };

// Weights decode most cheaply as bytes 0 and 2 of a word, then bytes 1 and 3.
void store_piece(Address column, uint piece, mat2x4 values) {
    Piece at = Piece(advance(column, piece, 16));
    at.low = f16vec4(values[0].xzyw);
    at.high = f16vec4(values[1].xzyw);
}

void main() {
    Address column = row_address(args.activations, unflatten(GROUP, args.activations.shape.yzw));
    uint pieces = ceil_div(args.activations.shape.x, SPAN_VALUES) * (SPAN_VALUES / 8);
    float squares = 0;
    vec4 largest = vec4(0);
    mat2x4 kept[KEPT];
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = load_piece(column, i * THREADS + THREAD, squares, largest);
    for (uint piece = KEPT * THREADS + THREAD; piece < pieces; piece += THREADS) load_piece(column, piece, squares, largest);

    // A power of two, which loses nothing, brings the largest value to between 2^14 and 2^15.
    float top = group_max(max(max(largest.x, largest.y), max(largest.z, largest.w)));
    uint exponent = clamp(floatBitsToUint(top) >> 23, 32u, 254u) - 14;
    float factor = uintBitsToFloat(exponent << 23), scale = uintBitsToFloat(254 - exponent << 23);
    if (NORMALISED) factor *= inversesqrt(group_sum(squares) / args.activations.shape.x + args.epsilon);

    Address packed = advance(args.packed, GROUP, args.column_bytes);
    [[unroll]] for (uint i = 0; i < KEPT; i++) {
        if (i * THREADS + THREAD < pieces) store_piece(packed, i * THREADS + THREAD, kept[i] * scale);
    }
    for (uint piece = KEPT * THREADS + THREAD; piece < pieces; piece += THREADS) {
        store_piece(packed, piece, load_piece(column, piece, squares, largest) * scale);
    }
    if (THREAD == 0) F32(advance(packed, pieces, 16)).v = factor;
}
