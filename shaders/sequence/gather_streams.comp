// DSV4_HC_PRE: the weighted sum of a token's residual streams.
#include "lib/kernel.glsl"
#include "lib/activation.glsl"

#define OWN_ARGUMENTS Tensor weights; float scale;
#include "indexed/each.glsl"

layout(constant_id = 8) const uint STREAMS = 4;
layout(constant_id = 9) const bool GATED = false;

float value_at(uvec4 index) {
    float sum = 0;
    for (uint stream = 0; stream < STREAMS; stream++) {
        uvec4 at = uvec4(index.x, stream, index.y, 0);
        float weight = F32(element_address(args.weights, at)).v;
        sum += source_at(at) * (GATED ? sigmoid(weight) : weight);
    }
    return args.scale * sum;
}
