// Two-dimensional convolutions with too few terms for a matrix product, and those that keep their channels apart. An
// invocation computes a column of STRIP results, with each weight loaded once.
#include "lib/kernel.glsl"
#include "image/image.glsl"

layout(constant_id = 2) const uint WEIGHT_TYPE = TYPE_F16;
layout(constant_id = 3) const uint TAPS_X = 3;
layout(constant_id = 4) const uint TAPS_Y = 3;
layout(constant_id = 5) const bool DEPTHWISE = false;
// Whether neighbouring invocations have neighbouring channels rather than neighbouring x.
layout(constant_id = 6) const bool CHANNELS_FIRST = false;
layout(constant_id = 7) const uint STRIP = 4;
// Constant so that the rows that a strip's windows share are loaded once.
layout(constant_id = 8) const uint STRIDE_Y = 1;
layout(constant_id = 9) const uint DILATION_Y = 1;

ARGUMENTS(
    Image image;
    Image weights;
    Image dst;
    Window window;
    Divisor extents[3];
    uint items;
)

void main() {
    uint number = GLOBAL_THREAD;
    if (number >= args.items) return;
    uvec3 item = peel(number, args.extents);
    if (CHANNELS_FIRST) item = item.yzx;
    uvec3 position = uvec3(item.x, item.y * STRIP, 0);

    float sums[STRIP];
    [[unroll]] for (uint i = 0; i < STRIP; i++) sums[i] = 0;
    for (uint channel = 0; channel < (DEPTHWISE ? 1 : args.image.channels); channel++) {
        Address plane = plane_address(args.image, DEPTHWISE ? item.z : channel, number);
        Address weights = plane_address(args.weights, channel, item.z);
        [[unroll]] for (uint x = 0; x < TAPS_X; x++) {
            uvec2 top = tap_place(args.window, position, uvec3(x, 0, 0)).xy;
            [[unroll]] for (uint y = 0; y < TAPS_Y; y++) {
                float weight = load_element(WEIGHT_TYPE, advance(weights, uvec3(x, y, 0), args.weights.stride));
                [[unroll]] for (uint i = 0; i < STRIP; i++) {
                    uvec3 place = uvec3(top.x, top.y + (i * STRIDE_Y + y * DILATION_Y), 0);
                    sums[i] += weight * load_pixel(TYPE_F32, args.image, plane, place);
                }
            }
        }
    }
    Address dst = plane_address(args.dst, item.z, number);
    [[unroll]] for (uint i = 0; i < STRIP; i++, position.y++) {
        if (position.y < args.dst.extent.y) F32(advance(dst, position, args.dst.stride)).v = sums[i];
    }
}
