// A transposed convolution too small to repay the several dispatches of a product.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS Tensor weights; Divisor stride;
#include "indexed/each.glsl"
#include "image/overlaps.glsl"

layout(constant_id = 6) const uint WEIGHT_TYPE = TYPE_F16;

// Input channels whose loads are issued together.
const uint AT_ONCE = 16;

float term(uvec4 index, ivec2 position, ivec2 tap) {
    uint inputs = args.src.shape.z;
    Address pixels = element_address(args.src, uvec4(position, 0, index.w));
    Address weights = element_address(args.weights, uvec4(tap, index.z, 0));
    float sum = 0;
    [[dont_unroll]] for (uint first = 0; first < inputs; first += AT_ONCE) {
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
            uint channel = min(first + i, inputs - 1);
            float term = load_float(SRC_TYPE, advance(pixels, channel, args.src.stride.z))
                       * load_float(WEIGHT_TYPE, advance(weights, channel, args.weights.stride.w));
            sum += first + i < inputs ? term : 0;
        }
    }
    return sum;
}

float value_at(uvec4 index) {
    ivec2 positions = ivec2(args.src.shape.xy), taps = ivec2(args.weights.shape.xy);
    return sum_of_overlaps(index, ivec2(index.xy), positions, taps, args.stride);
}
