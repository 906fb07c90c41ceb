// The frame of ops that compute each element of `dst` from its coordinates: the shader's side of `ops::indexed`. The
// includer defines OWN_ARGUMENTS, and `value_at` afterwards.
#include "lib/divisor.glsl"
#include "lib/element.glsl"

layout(constant_id = 2) const uint DST_TYPE = TYPE_F32;
layout(constant_id = 3) const uint SRC_TYPE = TYPE_F32;
// How many elements an invocation computes. It stores none until it has all, so that their loads overlap.
layout(constant_id = 4) const uint BATCH = 4;

ARGUMENTS(
    Tensor dst;
    Tensor src;
    Divisor extents[3];
    uint elements;
    OWN_ARGUMENTS
)

float value_at(uvec4 index);

float source_at(uvec4 index) { return load_element(SRC_TYPE, element_address(args.src, index)); }

void main() {
    uint first = GROUP * BATCH * THREADS + THREAD;
    Address places[BATCH];
    float values[BATCH];
    [[unroll]] for (uint i = 0; i < BATCH; i++) {
        uvec4 index;
        uint number = min(first + i * THREADS, args.elements - 1);
        [[unroll]] for (uint axis = 0; axis < 3; axis++) index[axis] = peel(number, args.extents[axis]);
        index.w = number;
        places[i] = element_address(args.dst, index);
        values[i] = value_at(index);
    }
    [[unroll]] for (uint i = 0; i < BATCH; i++) {
        if (first + i * THREADS < args.elements) store_element(DST_TYPE, places[i], values[i]);
    }
}
