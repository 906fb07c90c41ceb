// COL2IM_1D, and the last step of a transposed convolution: every position of an image has a patch of taps for each
// channel, and patches `stride` apart add up. The source is indexed by tap and channel, then x, y and image.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS ivec2 taps; Divisor stride; int padding;
#include "indexed/each.glsl"

float value_at(uvec4 index) {
    ivec2 at = ivec2(index.x + args.padding, index.y);
    int stride = int(args.stride.value);
    ivec2 last = min(ivec2(quotient(at.x, args.stride), quotient(at.y, args.stride)), ivec2(args.src.shape.yz) - 1);
    float sum = 0;
    for (int y = last.y, row = at.y - y * stride; y >= 0 && row < args.taps.y; y--, row += stride) {
        for (int x = last.x, tap = at.x - x * stride; x >= 0 && tap < args.taps.x; x--, tap += stride) {
            sum += source_at(uvec4((index.z * args.taps.y + row) * args.taps.x + tap, x, y, index.w));
        }
    }
    return sum;
}
