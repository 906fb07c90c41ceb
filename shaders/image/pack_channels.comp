// Rewrites images, padded with zeros, as slices of 32 channels in f16. Values too large for f16 saturate.
#include "lib/kernel.glsl"
#include "image/image.glsl"

layout(constant_id = 2) const uint SRC_TYPE = TYPE_F32;

ARGUMENTS(
    Image image;
    Address dst;
    uvec3 padding;
    Divisor padded[3];
    Divisor slices;
    // In slices, from pixel to pixel, slice to slice and image to image.
    uvec3 dst_stride;
    uint items;
)

void main() {
    uint number = GLOBAL_THREAD;
    if (number >= args.items) return;
    uvec3 place = peel(number, args.padded);
    uint slice = peel(number, args.slices);
    uint halves[32];
    [[unroll]] for (uint i = 0; i < 32; i++) {
        uint channel = 32 * slice + i;
        Address plane = plane_address(args.image, min(channel, args.image.channels - 1), number);
        float value = load_pixel(SRC_TYPE, args.image, plane, place - args.padding);
        value = channel < args.image.channels ? value : 0;
        halves[i] = half_bits(abs(value) > 65504 ? sign(value) * 65504 : value);
    }
    uint pixel = place.x + args.padded[0].value * (place.y + args.padded[1].value * place.z);
    uvec3 offsets = uvec3(pixel, slice, number) * args.dst_stride;
    Address dst = advance(args.dst, offsets.x + offsets.y + offsets.z, 64);
    [[unroll]] for (uint first = 0; first < 32; first += 8) {
        uvec4 words;
        [[unroll]] for (uint i = 0; i < 4; i++) words[i] = halves[first + 2 * i] | halves[first + 2 * i + 1] << 16;
        U32x4(dst + 2 * first).v = words;
    }
}
