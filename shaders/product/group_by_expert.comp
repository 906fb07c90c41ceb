// Sorts a routed product's columns by expert and cuts them into tiles, in one workgroup. Writes `tile_count` tiles
// (expert, first place, count), then the column number at each place. No sum depends on the order within an expert.
#include "lib/kernel.glsl"

layout(constant_id = 2) const uint EXPERTS = 128;
layout(constant_id = 3) const uint SLOTS = 8;
// The last is for columns that go to no expert.
const uint BINS = EXPERTS + 1;

ARGUMENTS(
    Tensor numbers;
    uint tile_width;
    uint tile_count;
    Address routing;
)

shared uint counts[BINS];
shared uint next_place[BINS];
shared uint next_tile[BINS];
shared uint tiles_used;

uint expert_of(uint column) {
    return min(U32(element_address(args.numbers, uvec4(column % SLOTS, column / SLOTS, 0, 0))).v, EXPERTS);
}

// How many of an invocation's columns it loads at once, and keeps between the two passes. It reads the others twice.
const uint KEPT = 4;

void main() {
    uint columns = args.numbers.shape.x * args.numbers.shape.y;
    uint kept[KEPT], later = KEPT * THREADS + THREAD;
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = expert_of(min(i * THREADS + THREAD, columns - 1));
    for (uint expert = THREAD; expert < BINS; expert += THREADS) counts[expert] = 0;
    barrier();
    [[unroll]] for (uint i = 0; i < KEPT; i++) {
        if (i * THREADS + THREAD < columns) atomicAdd(counts[kept[i]], 1);
    }
    for (uint column = later; column < columns; column += THREADS) atomicAdd(counts[expert_of(column)], 1);
    barrier();

    if (gl_SubgroupID == 0) {
        uvec2 before = uvec2(0);
        for (uint first = 0; first < BINS; first += SUBGROUP_SIZE) {
            uint expert = first + gl_SubgroupInvocationID, count = expert < BINS ? counts[expert] : 0;
            uvec2 own = uvec2(count, ceil_div(count, args.tile_width)), start = before + subgroupExclusiveAdd(own);
            if (expert < BINS) {
                next_place[expert] = start.x;
                next_tile[expert] = start.y;
            }
            before += subgroupAdd(own);
        }
        tiles_used = before.y;
    }
    barrier();

    for (uint expert = THREAD; expert < BINS; expert += THREADS) {
        for (uint done = 0; done < counts[expert]; done += args.tile_width) {
            uvec4 tile = uvec4(expert, next_place[expert] + done, min(args.tile_width, counts[expert] - done), 0);
            U32x4(advance(args.routing, next_tile[expert]++, 16)).v = tile;
        }
    }
    for (uint tile = tiles_used + THREAD; tile < args.tile_count; tile += THREADS) {
        U32x4(advance(args.routing, tile, 16)).v = uvec4(0);
    }
    barrier();
    Address places = advance(args.routing, args.tile_count, 16);
    [[unroll]] for (uint i = 0; i < KEPT; i++) {
        uint column = i * THREADS + THREAD;
        if (column < columns) U32(advance(places, atomicAdd(next_place[kept[i]], 1), 4)).v = column;
    }
    for (uint column = later; column < columns; column += THREADS) {
        U32(advance(places, atomicAdd(next_place[expert_of(column)], 1), 4)).v = column;
    }
}
