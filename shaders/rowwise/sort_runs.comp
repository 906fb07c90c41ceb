// Sorts each run of RUN columns in shared memory, with a bitonic network. A workgroup takes as many runs as fill it.
#include "lib/kernel.glsl"
#include "rowwise/keys.glsl"

layout(constant_id = 2) const uint RUN = 2048;
layout(constant_id = 3) const uint GROUP_KEYS = 2048;
layout(constant_id = 4) const bool DESCENDING = false;
layout(constant_id = 5) const bool WRITES_KEYS = false;

ARGUMENTS(
    Tensor src;
    Tensor dst;
)

shared Key keys[GROUP_KEYS];

// The element that a slot of `keys` starts with and ends as; false for padding.
bool find_element(uint slot, out uvec4 index) {
    uvec4 shape = args.src.shape;
    index = unflatten(GROUP * (GROUP_KEYS / RUN) + slot / RUN, uvec4(ceil_div(shape.x, RUN), shape.yzw));
    index.x = index.x * RUN + slot % RUN;
    return index.x < shape.x && index.w < shape.w;
}

Key load_key(uvec4 index) { return sort_key(rank_of(F32(element_address(args.src, index)).v, DESCENDING), index.x); }

// Orders each slot whose bit `distance` is clear with the one that differs from it by the bits `partner`.
void exchange(uint distance, uint partner) {
    barrier();
    [[unroll]] for (uint first = 0; first < GROUP_KEYS / 2; first += THREADS) {
        uint pair = first + THREAD, low = 2 * pair - (pair & distance - 1), high = low ^ partner;
        Key a = keys[low], b = keys[high];
        if (a > b) {
            keys[low] = b;
            keys[high] = a;
        }
    }
}

void main() {
    uvec4 index;
    for (uint slot = THREAD; slot < GROUP_KEYS; slot += THREADS) {
        keys[slot] = find_element(slot, index) ? load_key(index) : LAST_KEY;
    }
    for (uint sorted = 1; sorted < RUN; sorted *= 2) {
        exchange(sorted, 2 * sorted - 1);
        for (uint distance = sorted / 2; distance > 0; distance /= 2) exchange(distance, distance);
    }
    barrier();
    for (uint slot = THREAD; slot < GROUP_KEYS; slot += THREADS) {
        if (find_element(slot, index)) store_key(args.dst, WRITES_KEYS, index, keys[slot]);
    }
}
