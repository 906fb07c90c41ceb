// What the kernels share that pack activations for a tiled product, a column to a workgroup. A packed column ends in
// an f32 factor for its results, which carries the divisor of an RMS norm.
#include "lib/reduce.glsl"

// No norm; an RMS norm; or one with weights.
const uint NO_NORM = 0, WEIGHTED_NORM = 2;
layout(constant_id = 2) const uint NORM = NO_NORM;
// Whether columns start on multiples of 16 bytes and hold a multiple of 4 values.
layout(constant_id = 3) const bool ALIGNED = true;

ARGUMENTS(
    Tensor activations;
    Address norm_weights;
    uint column_bytes;
    float epsilon;
    Address packed;
)

Address source_column() { return row_address(args.activations, unflatten(GROUP, args.activations.shape.yzw)); }

Address packed_column() { return advance(args.packed, GROUP, args.column_bytes); }

vec4 load_four(Address row, uint first) {
    uint length = args.activations.shape.x;
    if (ALIGNED) return first < length ? F32x4(advance(row, first, 4)).v : vec4(0);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = first + i < length ? F32(advance(row, first + i, 4)).v : 0;
    return values;
}

// Eight values times the norm's weights; zero past the column's end.
mat2x4 load_eight(Address column, uint first, inout float squares, inout vec4 largest) {
    mat2x4 values;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        values[i] = load_four(column, first + 4 * i);
        squares += dot(values[i], values[i]);
        if (NORM == WEIGHTED_NORM) values[i] *= load_four(args.norm_weights, first + 4 * i);
        largest = max(largest, abs(values[i]));
    }
    return values;
}

// The whole workgroup calls it, each invocation with its own sum.
float norm_factor(float squares) {
    return NORM == NO_NORM ? 1 : inversesqrt(group_sum(squares) / args.activations.shape.x + args.epsilon);
}
