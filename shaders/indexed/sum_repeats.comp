// REPEAT_BACK: the sum of the blocks of the source that have the shape of `dst`.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS
#include "indexed/each.glsl"

float value_at(uvec4 index) {
    uvec4 at, step = args.dst.shape, end = args.src.shape;
    float sum = 0;
    for (at.w = index.w; at.w < end.w; at.w += step.w) {
        for (at.z = index.z; at.z < end.z; at.z += step.z) {
            for (at.y = index.y; at.y < end.y; at.y += step.y) {
                for (at.x = index.x; at.x < end.x; at.x += step.x) sum += source_at(at);
            }
        }
    }
    return sum;
}
