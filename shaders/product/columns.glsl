// What the kernels share that pack activations for a tiled product, a column to a workgroup and eight values at a time.
// A packed column ends in an f32 factor for its results, which carries the divisor of an RMS norm.
#include "lib/reduce.glsl"
#include "product/input_norm.glsl"

layout(constant_id = 2) const uint NORM = NO_NORM;
// Whether columns start on multiples of 16 bytes and hold a multiple of 4 values.
layout(constant_id = 3) const bool ALIGNED = true;
// Only if ALIGNED.
layout(constant_id = 4) const bool ACTIVATIONS_HANDED_OVER = false;
layout(constant_id = 5) const bool PACKED_HANDED_OVER = false;

ARGUMENTS(
    Tensor activations;
    Address norm_weights;
    uint column_bytes;
    float epsilon;
    Address packed;
)

#include "lib/handover.glsl"

Address source_column() {
    uvec3 index = GROUP < args.activations.shape.y ? uvec3(GROUP, 0, 0) : unflatten(GROUP, args.activations.shape.yzw);
    return row_address(args.activations, index);
}

Address packed_column() { return advance(args.packed, GROUP, args.column_bytes); }

// Zero past the row's end.
vec4 load_four(bool handed, Address row, uint first) {
    uint length = args.activations.shape.x;
    if (ALIGNED) return first < length ? glimpse(handed, advance(row, first, 4)) : vec4(0);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = first + i < length ? F32(advance(row, first + i, 4)).v : 0;
    return values;
}

struct RawEight {
    mat2x4 values;
    mat2x4 weights;
};

RawEight load_eight(Address column, uint first) {
    RawEight raw;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        raw.weights[i] = NORM == WEIGHTED_NORM ? load_four(false, args.norm_weights, first + 4 * i) : vec4(1);
        raw.values[i] = load_four(ACTIVATIONS_HANDED_OVER, column, first + 4 * i);
    }
    return raw;
}

float squares = 0;
vec4 sizes = vec4(0);

// The weighted values, which it adds to `squares` and `sizes`.
mat2x4 measure(Address column, uint first, RawEight raw) {
    [[unroll]] for (uint i = 0; i < 2; i++) {
        vec4 values = await_again(ACTIVATIONS_HANDED_OVER, advance(column, first + 4 * i, 4), raw.values[i]);
        squares += dot(values, values);
        raw.values[i] = values * raw.weights[i];
        sizes = max(sizes, abs(raw.values[i]));
    }
    return raw.values;
}

mat2x4 measure(Address column, uint first) { return measure(column, first, load_eight(column, first)); }

float largest_size() { return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)); }

// The whole workgroup calls it, once it has measured each value once.
float norm_factor() {
    return NORM == NO_NORM ? 1 : inversesqrt(group_sum(squares) / args.activations.shape.x + args.epsilon);
}
