// POOL_1D and POOL_2D.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS ivec2 taps; ivec2 stride; ivec2 padding;
#include "indexed/each.glsl"

// As `graph::Pooling`.
const uint MAXIMUM = 0, MEAN_INSIDE = 1, MEAN_WITH_PADDING = 2;

layout(constant_id = 8) const uint POOLING = MAXIMUM;

float value_at(uvec4 index) {
    ivec2 corner = ivec2(index.xy) * args.stride - args.padding;
    ivec2 first = max(corner, 0), end = min(corner + args.taps, ivec2(args.src.shape.xy));
    float result = POOLING == MAXIMUM ? -3.402823466e38 : 0;
    for (int y = first.y; y < end.y; y++) {
        for (int x = first.x; x < end.x; x++) {
            float value = source_at(uvec4(x, y, index.zw));
            result = POOLING == MAXIMUM ? max(result, value) : result + value;
        }
    }
    vec2 counted = POOLING == MEAN_INSIDE ? max(end - first, 1) : args.taps;
    return POOLING == MAXIMUM ? result : result / (counted.x * counted.y);
}
