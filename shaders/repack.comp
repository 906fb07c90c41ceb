// Copies equally spaced items to another spacing, a grain at a time: the widest access that their alignment allows.
#include "lib/kernel.glsl"

layout(constant_id = 2) const uint GRAIN_BYTES = 2;
layout(constant_id = 3) const uint GRAINS_PER_ITEM = 1;
const uint GRAINS_PER_THREAD = 8;

ARGUMENTS(
    Address from;
    Address to;
    uint from_stride;
    uint to_stride;
    uint grains;
)

Address grain_address(Address first, uint stride, uint grain) {
    return advance(first, grain / GRAINS_PER_ITEM, stride) + grain % GRAINS_PER_ITEM * GRAIN_BYTES;
}

uvec4 load_grain(Address at) {
    if (GRAIN_BYTES == 1) return uvec4(uint(U8(at).v));
    if (GRAIN_BYTES == 2) return uvec4(uint(U16(at).v));
    if (GRAIN_BYTES == 4) return uvec4(U32(at).v);
    return U32x4(at).v;
}

void store_grain(Address at, uvec4 grain) {
    if (GRAIN_BYTES == 1) U8(at).v = uint8_t(grain.x);
    if (GRAIN_BYTES == 2) U16(at).v = uint16_t(grain.x);
    if (GRAIN_BYTES == 4) U32(at).v = grain.x;
    if (GRAIN_BYTES == 16) U32x4(at).v = grain;
}

void main() {
    uint first = GROUP * THREADS * GRAINS_PER_THREAD + THREAD;
    // All loads come before any store, so that they are in flight together.
    uvec4 held[GRAINS_PER_THREAD];
    [[unroll]] for (uint i = 0; i < GRAINS_PER_THREAD; i++) {
        held[i] = load_grain(grain_address(args.from, args.from_stride, min(first + i * THREADS, args.grains - 1)));
    }
    [[unroll]] for (uint i = 0; i < GRAINS_PER_THREAD; i++) {
        uint grain = first + i * THREADS;
        if (grain < args.grains) store_grain(grain_address(args.to, args.to_stride, grain), held[i]);
    }
}
