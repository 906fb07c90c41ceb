// For each row of a mask: its first live cell, the end of its last, and where the zeros that begin at the first end.
// All layers of a graph share the result.
#include "lib/kernel.glsl"

ARGUMENTS(
    Tensor mask;
    Address live_cells;
)

shared uint first_live, end_live, end_plain;

void main() {
    Address row = row_address(args.mask, unflatten(GROUP, args.mask.shape.yzw));
    uint cells = args.mask.shape.x;
    if (THREAD == 0) {
        first_live = end_plain = cells;
        end_live = 0;
    }
    barrier();

    uint first = cells, end = 0;
    for (uint cell = THREAD; cell < cells; cell += THREADS) {
        if (float(F16(advance(row, cell, 2)).v) == -INFINITY) continue;
        first = min(first, cell);
        end = cell + 1;
    }
    atomicMin(first_live, subgroupMin(first));
    atomicMax(end_live, subgroupMax(end));
    barrier();

    first = cells;
    for (uint cell = first_live + THREAD; cell < cells; cell += THREADS) {
        if (float(F16(advance(row, cell, 2)).v) != 0) first = min(first, cell);
    }
    atomicMin(end_plain, subgroupMin(first));
    barrier();
    if (THREAD == 0) U32x4(advance(args.live_cells, GROUP, 16)).v = uvec4(first_live, end_live, end_plain, 0);
}
