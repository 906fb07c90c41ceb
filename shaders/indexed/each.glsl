// The frame of ops that compute each element of `dst` from its coordinates: the shader's side of `ops::indexed`. The
// includer defines OWN_ARGUMENTS, NO_SOURCE if it reads no tensor, and `value_at` afterwards.
#include "lib/divisor.glsl"
#include "lib/element.glsl"

layout(constant_id = 2) const uint DST_TYPE = TYPE_F32;
layout(constant_id = 3) const uint SRC_TYPE = TYPE_F32;
// How many elements an invocation computes. It stores none until it has all, so that their loads overlap.
layout(constant_id = 4) const uint BATCH = 4;
// Whether they lie in one row, and so share most of their addresses. The first extent is then the step between them,
// and `elements` counts only the first of each.
layout(constant_id = 5) const bool IN_ONE_ROW = false;
// The coordinates after this one are always zero.
layout(constant_id = 6) const uint LAST_AXIS = 3;
// Whether an element's number is its place in `dst`.
layout(constant_id = 7) const bool IN_ORDER = false;

#ifdef NO_SOURCE
#define SOURCE
#else
#define SOURCE Tensor src;
#endif

// What the loads need comes first, and so lies in few cache lines.
ARGUMENTS(
    Divisor extents[3];
    uint elements;
    SOURCE
    OWN_ARGUMENTS
    Tensor dst;
)

float value_at(uvec4 index);

#ifndef NO_SOURCE
float source_at(uvec4 index) { return load_element(SRC_TYPE, element_address(args.src, index)); }
#endif

void main() {
    bool exists[BATCH];
    Address places[BATCH];
    float values[BATCH];
    [[unroll]] for (uint i = 0; i < BATCH; i++) {
        uvec4 index = uvec4(0);
        uint number = IN_ONE_ROW ? GLOBAL_THREAD : (GROUP * BATCH + i) * THREADS + THREAD;
        exists[i] = number < args.elements;
        number = min(number, args.elements - 1);
        Address in_order = advance(args.dst.at, number, element_bytes(DST_TYPE));
        [[unroll]] for (uint axis = 0; axis < LAST_AXIS; axis++) index[axis] = peel(number, args.extents[axis]);
        index[LAST_AXIS] = number;
        if (IN_ONE_ROW) {
            index.x += i * args.extents[0].value;
            exists[i] = exists[i] && index.x < args.dst.shape.x;
            index.x = min(index.x, args.dst.shape.x - 1);
        }
        places[i] = IN_ORDER ? in_order : element_address(args.dst, index);
        values[i] = value_at(index);
    }
    [[unroll]] for (uint i = 0; i < BATCH; i++) {
        if (exists[i]) store_element(DST_TYPE, places[i], values[i]);
    }
}
