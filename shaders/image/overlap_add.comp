// COL2IM_1D, and the last step of a transposed convolution: every position of an image has a patch of taps for each
// channel, and patches `stride` apart add up. The source is indexed by tap and channel, then x, y and image.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS ivec2 taps; Divisor stride; int padding;
#include "indexed/each.glsl"
#include "image/overlaps.glsl"

float term(uvec4 index, ivec2 position, ivec2 tap) {
    return source_at(uvec4((index.z * args.taps.y + tap.y) * args.taps.x + tap.x, position, index.w));
}

float value_at(uvec4 index) {
    ivec2 at = ivec2(index.x + args.padding, index.y);
    return sum_of_overlaps(index, at, ivec2(args.src.shape.yz), args.taps, args.stride);
}
