// Rewrites images, padded with zeros, as slices of 32 values in f16: a pixel's channels, or those of neighbours along x
// where they have few. Values too large for f16 saturate.
#include "lib/kernel.glsl"
#include "image/image.glsl"

layout(constant_id = 2) const uint SRC_TYPE = TYPE_F32;
// That a pixel has in a slice: 8, 16 or 32.
layout(constant_id = 3) const uint CHANNELS = 32;

const uint SLICE_PIXELS = 32 / CHANNELS;

ARGUMENTS(
    Image image;
    Address dst;
    uvec3 padding;
    Divisor padded[3];
    Divisor slices;
    // In slices, to the next pixels, the next channels and the next image.
    uvec3 dst_stride;
    uint items;
)

void main() {
    uint number = GLOBAL_THREAD;
    if (number >= args.items) return;
    uvec3 place = peel(number, args.padded);
    uint slice = peel(number, args.slices);
    uint halves[CHANNELS];
    [[unroll]] for (uint i = 0; i < CHANNELS; i++) {
        uint channel = CHANNELS * slice + i;
        Address plane = plane_address(args.image, min(channel, args.image.channels - 1), number);
        float value = load_pixel(SRC_TYPE, args.image, plane, place - args.padding);
        value = channel < args.image.channels ? value : 0;
        halves[i] = half_bits(abs(value) > 65504 ? sign(value) * 65504 : value);
    }
    uint pixel = place.x + args.padded[0].value * (place.y + args.padded[1].value * place.z);
    uvec3 offsets = uvec3(pixel / SLICE_PIXELS, slice, number) * args.dst_stride;
    Address dst = advance(args.dst, offsets.x + offsets.y + offsets.z, 64) + pixel % SLICE_PIXELS * 2 * CHANNELS;
    [[unroll]] for (uint first = 0; first < CHANNELS; first += 8) {
        uvec4 words;
        [[unroll]] for (uint i = 0; i < 4; i++) words[i] = halves[first + 2 * i] | halves[first + 2 * i + 1] << 16;
        U32x4(dst + 2 * first).v = words;
    }
}
