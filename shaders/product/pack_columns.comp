// Prepares activations for matrix units: in 16 bits, in the order of their use, padded to whole spans.
// A column's factor undoes a scaling that keeps every value within f16's range.
#include "lib/kernel.glsl"
#include "lib/halves.glsl"
#include "lib/runs.glsl"
#include "product/columns.glsl"

layout(constant_id = 6) const uint RUN_ORDER = ADJACENT;
// How many pieces of 8 values an invocation keeps in registers between its two passes. It reads the others twice.
layout(constant_id = 7) const uint KEPT = 2;
// Quantised weights decode most cheaply as bytes 0 and 2 of a word, then bytes 1 and 3.
layout(constant_id = 8) const bool EVENS_FIRST = true;
layout(constant_id = 9) const uint PACKED_TYPE = TYPE_F16;

// A span's pieces go by run, then by half of the run, then by unit.
uint first_of(uint piece) {
    return RUN_VALUES * run_position(RUN_ORDER, piece / 32 * 4 + piece % 4, piece / 8 % 4) + piece / 4 % 2 * 8;
}

void store_piece(Address column, uint piece, mat2x4 values) {
    if (EVENS_FIRST) values = mat2x4(values[0].xzyw, values[1].xzyw);
    uvec4 words;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        words[i] = narrow_two(PACKED_TYPE, i % 2 == 0 ? values[i / 2].xy : values[i / 2].zw);
    }
    Address at = advance(column, piece, 16);
    if (PACKED_HANDED_OVER) HandedU32x4(at).v = min(words, NOT_YET - 1);
    else U32x4(at).v = words;
}

void main() {
    Address column = source_column(), packed = packed_column();
    uint pieces = ceil_div(args.activations.shape.x, SPAN_VALUES) * (SPAN_VALUES / 8);
    RawEight raw[KEPT];
    mat2x4 kept[KEPT];
    [[unroll]] for (uint i = 0; i < KEPT; i++) raw[i] = load_eight(column, first_of(i * THREADS + THREAD));
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = measure(column, first_of(i * THREADS + THREAD), raw[i]);
    [[dont_unroll]] for (uint piece = KEPT * THREADS + THREAD; piece < pieces; piece += THREADS) {
        measure(column, first_of(piece));
    }

    // A power of two, which loses nothing, brings the largest value to between 2^14 and 2^15.
    uint exponent = clamp(floatBitsToUint(group_max(largest_size())) >> 23, 32u, 254u) - 14;
    float factor = uintBitsToFloat(exponent << 23) * norm_factor(), scale = uintBitsToFloat(254 - exponent << 23);

    [[unroll]] for (uint i = 0; i < KEPT; i++) {
        if (i * THREADS + THREAD < pieces) store_piece(packed, i * THREADS + THREAD, kept[i] * scale);
    }
    [[dont_unroll]] for (uint piece = KEPT * THREADS + THREAD; piece < pieces; piece += THREADS) {
        store_piece(packed, piece, measure(column, first_of(piece)) * scale);
    }
    if (THREAD == 0) publish(PACKED_HANDED_OVER, advance(packed, pieces, 16), factor);
}
