// PAD, PAD_REFLECT_1D and ROLL: the source, moved by `offset` and continued past its edges.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS ivec4 offset;
#include "indexed/each.glsl"

// As `graph::Edge`. When wrapping, no offset is positive. Only rows are reflected.
const uint ZERO = 0, WRAP = 1, REFLECT = 2;

layout(constant_id = 8) const uint EDGE = ZERO;
// Whether the result reaches past the source's second copy.
layout(constant_id = 9) const bool FAR = false;

float value_at(uvec4 index) {
    uvec4 shape = args.src.shape, at = index - args.offset;
    if (EDGE == REFLECT) {
        uint last = shape.x - 1;
        return source_at(uvec4(min(last - abs(int(last) - abs(int(at.x))), last), index.yzw));
    }
    if (LAST_AXIS < 3) at.zw = uvec2(0);
    if (EDGE == WRAP) return source_at(FAR ? at % shape : min(at, at - shape));
    return all(lessThan(at, shape)) ? source_at(at) : 0;
}
