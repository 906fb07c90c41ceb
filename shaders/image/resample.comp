// UPSCALE. `scale` is the size of `dst` over that of the source; `centre` is where in a pixel its sample lies.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS vec4 scale; float centre;
#include "indexed/each.glsl"

// As `graph::Filter`.
const uint NEAREST = 0, BILINEAR = 1, BICUBIC = 2, ANTIALIASED = 3;

layout(constant_id = 8) const uint FILTER = NEAREST;

uvec2 plane;

float pixel(ivec2 at) { return source_at(uvec4(clamp(at, ivec2(0), ivec2(args.src.shape.xy) - 1), plane)); }

// The weight of a pixel at `distance`. The cubic is Keys's, with a = -0.75.
float weight_at(float distance) {
    float d = abs(distance);
    if (FILTER != BICUBIC) return max(1 - d, 0);
    return d <= 1 ? (1.25 * d - 2.25) * d * d + 1 : ((3.75 - 0.75 * d) * d - 6) * d + 3;
}

float interpolate(vec2 at) {
    const int REACH = FILTER == BICUBIC ? 2 : 1;
    vec2 corner = floor(at), within = at - corner;
    float sum = 0;
    [[unroll]] for (int y = 1 - REACH; y <= REACH; y++) {
        [[unroll]] for (int x = 1 - REACH; x <= REACH; x++) {
            sum += weight_at(x - within.x) * weight_at(y - within.y) * pixel(ivec2(corner) + ivec2(x, y));
        }
    }
    return sum;
}

// A tent that widens as the image shrinks, and is cut off at the image's edges.
float average(vec2 at) {
    vec2 reach = max(1 / args.scale.xy, 1);
    ivec2 first = max(ivec2(at - reach + args.centre), 0);
    ivec2 end = min(ivec2(at + reach + args.centre), ivec2(args.src.shape.xy));
    float sum = 0, weights = 0;
    for (int y = first.y; y < end.y; y++) {
        for (int x = first.x; x < end.x; x++) {
            vec2 distance = (vec2(x, y) - at + args.centre) / reach;
            float weight = weight_at(distance.x) * weight_at(distance.y);
            sum += weight * pixel(ivec2(x, y));
            weights += weight;
        }
    }
    return weights > 0 ? sum / weights : 0;
}

float value_at(uvec4 index) {
    vec4 at = vec4(index);
    if (FILTER != NEAREST) at.xy += args.centre;
    [[unroll]] for (uint axis = 0; axis < 4; axis++) at[axis] = rounded_quotient(at[axis], args.scale[axis]);
    plane = min(uvec2(at.zw), args.src.shape.zw - 1);
    if (FILTER == NEAREST) return pixel(ivec2(at.xy));
    return FILTER == ANTIALIASED ? average(at.xy) : interpolate(at.xy - args.centre);
}
