// A transposed convolution too small to repay the several dispatches of a product. A *team* shares the input channels
// of one result.
#include "lib/kernel.glsl"
#include "lib/divisor.glsl"
#include "lib/reduce.glsl"
#include "image/overlaps.glsl"

layout(constant_id = 2) const uint IMAGE_TYPE = TYPE_F32;
layout(constant_id = 3) const uint WEIGHT_TYPE = TYPE_F16;
layout(constant_id = 4) const uint TEAM_SIZE = 16;

ARGUMENTS(
    Tensor image;
    Tensor weights;
    Tensor dst;
    Divisor extents[3];
    Divisor stride;
    uint results;
)

float term(uvec4 index, ivec2 position, ivec2 tap) {
    float sum = 0;
    [[dont_unroll]] for (uint channel = THREAD % TEAM_SIZE; channel < args.image.shape.z; channel += TEAM_SIZE) {
        sum += load_float(IMAGE_TYPE, element_address(args.image, uvec4(position, channel, index.w)))
             * load_float(WEIGHT_TYPE, element_address(args.weights, uvec4(tap, index.z, channel)));
    }
    return sum;
}

void main() {
    uint result = GLOBAL_THREAD / TEAM_SIZE;
    uvec4 index = uvec4(0, 0, 0, min(result, args.results - 1));
    [[unroll]] for (uint axis = 0; axis < 3; axis++) index[axis] = peel(index.w, args.extents[axis]);
    ivec2 positions = ivec2(args.image.shape.xy), taps = ivec2(args.weights.shape.xy);
    float sum = cluster_sum(sum_of_overlaps(index, ivec2(index.xy), positions, taps, args.stride), TEAM_SIZE);
    if (result < args.results && THREAD % TEAM_SIZE == 0) F32(element_address(args.dst, index)).v = sum;
}
