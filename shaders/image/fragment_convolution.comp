// A convolution on matrix units that never unfolds its image. Images and weights come from pack_channels.comp, so each
// *step* of the sum, one tap of 32 channels or several of fewer, is one slice for each position and one for each
// channel of the result.
// A warp has POSITION_BLOCKS times 16 positions and CHANNEL_BLOCKS times 8 channels; the cache shares out the loads.
#pragma variants EMULATED
#include "lib/kernel.glsl"
#include "lib/fragments.glsl"
#include "lib/slices.glsl"
#include "image/image.glsl"

layout(constant_id = 2) const uint POSITION_BLOCKS = 4;
layout(constant_id = 3) const uint CHANNEL_BLOCKS = 8;
layout(constant_id = 4) const uint CHANNEL_WARPS = 2;

ARGUMENTS(
    Address image;
    Address weights;
    // Contiguous, by position, channel, image and part.
    Address dst;
    Divisor positions[3];
    Divisor taps[3];
    // In bytes of the packed image: along x, y and z, and then to the next image, or the next channels.
    uvec4 position_stride;
    uvec4 tap_stride;
    uint image_positions;
    uint images;
    uint channels;
    uint steps;
    uint part_steps;
)

const uint WARP_POSITIONS = 16 * POSITION_BLOCKS, WARP_CHANNELS = 8 * CHANNEL_BLOCKS;
const uint POSITION_WARPS = WARPS / CHANNEL_WARPS;

Sums sums[POSITION_BLOCKS * CHANNEL_BLOCKS];

uint offset_of(uint number, Divisor extents[3], uvec4 stride) {
    uvec3 offsets = peel(number, extents) * stride.xyz;
    return offsets.x + offsets.y + offsets.z + number * stride.w;
}

void store_sums(uint first_position, uint first_channel, uint part) {
    [[unroll]] for (uint row = 0; row < 2 * POSITION_BLOCKS; row++) {
        uint position = first_position + 8 * row + QUAD, image = position / args.image_positions;
        if (image >= args.images) continue;
        Address dst = advance(args.dst, position % args.image_positions, 4);
        dst = advance(dst, (part * args.images + image) * args.channels, 4 * args.image_positions);
        [[unroll]] for (uint i = 0; i < 2 * CHANNEL_BLOCKS; i++) {
            uint channel = first_channel + 8 * (i / 2) + 2 * SEAT + i % 2;
            float sum = SUMS_VALUES(sums[row / 2 * CHANNEL_BLOCKS + i / 2])[2 * (row % 2) + i % 2];
            if (channel < args.channels) F32(advance(dst, channel, 4 * args.image_positions)).v = sum;
        }
    }
}

void main() {
    uint all_positions = args.image_positions * args.images;
    uvec2 tile = uvec2(CHANNEL_WARPS * WARP_CHANNELS, POSITION_WARPS * WARP_POSITIONS);
    uvec3 job = unflatten(GROUP, uvec3(ceil_div(args.channels, tile.x), ceil_div(all_positions, tile.y), 0));
    uint first_channel = job.x * tile.x + WARP % CHANNEL_WARPS * WARP_CHANNELS;
    uint first_position = job.y * tile.y + WARP / CHANNEL_WARPS * WARP_POSITIONS;

    uint rows[2 * POSITION_BLOCKS];
    [[unroll]] for (uint row = 0; row < 2 * POSITION_BLOCKS; row++) {
        uint position = min(first_position + 8 * row + QUAD, all_positions - 1);
        rows[row] = offset_of(position, args.positions, args.position_stride);
    }
    [[unroll]] for (uint i = 0; i < POSITION_BLOCKS * CHANNEL_BLOCKS; i++) sums[i] = Sums(0);

    for (uint step = job.z * args.part_steps; step < min((job.z + 1) * args.part_steps, args.steps); step++) {
        Address image = args.image + offset_of(step, args.taps, args.tap_stride);
        // The weights have spare room at their end, for the channels that a last tile reads and never stores.
        Address weights = advance(args.weights, step * args.channels + first_channel + QUAD, SLICE_BYTES);
        uvec4 left[2 * POSITION_BLOCKS], right[CHANNEL_BLOCKS];
        [[unroll]] for (uint row = 0; row < 2 * POSITION_BLOCKS; row++) left[row] = load_slice(image + rows[row]);
        [[unroll]] for (uint c = 0; c < CHANNEL_BLOCKS; c++) right[c] = load_slice(weights + 8 * c * SLICE_BYTES);
        UNROLLED for (uint i = 0; i < POSITION_BLOCKS * CHANNEL_BLOCKS; i++) {
            uint p = i / CHANNEL_BLOCKS;
            sums[i] = multiply_slices(left[2 * p], left[2 * p + 1], right[i % CHANNEL_BLOCKS], sums[i]);
        }
    }
    store_sums(first_position, first_channel, job.z);
}
