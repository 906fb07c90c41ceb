// SET and ACC into a result of its own: the source, with `piece` placed in it from element `offset` on.
#include "lib/kernel.glsl"

// `steps` are in elements, from the piece's batches down to its rows; each is past the span of those after it.
#define OWN_ARGUMENTS Tensor piece; uint offset; Divisor steps[3];
#include "indexed/each.glsl"

layout(constant_id = 8) const bool ADDS = false;

float value_at(uvec4 index) {
    uvec3 shape = args.dst.shape.xyz;
    uint number = index.x + shape.x * (index.y + shape.y * (index.z + shape.z * index.w));
    uvec4 at = uvec4(max(number, args.offset) - args.offset, 0, 0, 0);
    [[unroll]] for (uint i = 0; i < 3; i++) {
        at[3 - i] = quotient(at.x, args.steps[i]);
        at.x -= at[3 - i] * args.steps[i].value;
    }
    float base = source_at(index);
    float own = load_element(SRC_TYPE, element_address(args.piece, min(at, args.piece.shape - 1)));
    return number < args.offset || any(greaterThanEqual(at, args.piece.shape)) ? base : ADDS ? base + own : own;
}
