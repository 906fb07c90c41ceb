// For each row of a mask: its first live cell, the end of its last, and where the zeros that begin at the first end.
// All layers of a graph share the result. Rows hold whole, aligned fours of cells.
#include "lib/kernel.glsl"

ARGUMENTS(
    Tensor mask;
    Address live_cells;
)

// Fours whose loads are issued together.
const uint AT_ONCE = 8, STEP_CELLS = 4 * AT_ONCE * THREADS;

shared uint first_live, end_live, end_plain;

// This invocation's nth four in the step from `start`. Those past the end repeat the last.
uvec4 own_cells(uint start, uint n) {
    return min(start + 4 * (n * THREADS + THREAD), args.mask.shape.x - 4) + uvec4(0, 1, 2, 3);
}

bvec4 differ(Address row, uvec4 cells, float value) {
    return notEqual(load_float4(TYPE_F16, advance(row, cells.x, 2)), vec4(value));
}

uint least_of(uvec4 words) { return ~largest_of(~words); }

void main() {
    Address row = row_address(args.mask, unflatten(GROUP, args.mask.shape.yzw));
    uint count = args.mask.shape.x;
    if (THREAD == 0) {
        first_live = end_plain = count;
        end_live = 0;
    }
    barrier();

    uvec4 first = uvec4(count), end = uvec4(0);
    for (uint start = 0; start < count; start += STEP_CELLS) [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
        uvec4 cells = own_cells(start, n);
        bvec4 live = differ(row, cells, -INFINITY);
        first = mix(first, min(first, cells), live);
        end = mix(end, cells + 1, live);
    }
    atomicMin(first_live, subgroupMin(least_of(first)));
    atomicMax(end_live, subgroupMax(largest_of(end)));
    barrier();

    first = uvec4(count);
    uint from = first_live;
    for (uint start = from / 4 * 4; start < count; start += STEP_CELLS) [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
        uvec4 cells = own_cells(start, n), candidates = mix(cells, uvec4(count), lessThan(cells, uvec4(from)));
        first = mix(first, min(first, candidates), differ(row, cells, 0));
    }
    atomicMin(end_plain, subgroupMin(least_of(first)));
    barrier();
    if (THREAD == 0) U32x4(advance(args.live_cells, GROUP, 16)).v = uvec4(first_live, end_live, end_plain, 0);
}
