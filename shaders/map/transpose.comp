// Copies between tensors that are dense along different axes, a tile at a time through shared memory. `dst` is dense
// along x and `src` along y. The walk's first two axes step over tiles.
#include "lib/kernel.glsl"

#define OPERANDS 2
#define PICKING 0
#define OWN_ARGUMENTS uvec2 extent; uint src_x_stride; uint dst_y_stride;
#include "map/walk.glsl"

layout(constant_id = 4) const uint DST_TYPE = TYPE_F32;
layout(constant_id = 5) const uint SRC_TYPE = TYPE_F32;

const uint SIDE = 32, LINES = THREADS / SIDE;

shared float tile[SIDE][SIDE + 1];

void main() {
    Item item = locate(GROUP);
    uint number = GROUP;
    uvec2 left = args.extent;
    left.x -= SIDE * peel(number, args.axes[0].extent);
    left.y -= SIDE * peel(number, args.axes[1].extent);

    uint along = THREAD % SIDE;
    Address src = advance(item.at[1], min(along, left.y - 1), element_bytes(SRC_TYPE));
    [[unroll]] for (uint i = 0; i < SIDE / LINES; i++) {
        uint x = THREAD / SIDE + i * LINES;
        tile[x][along] = load_element(SRC_TYPE, advance(src, min(x, left.x - 1), args.src_x_stride));
    }
    barrier();
    if (along >= left.x) return;
    Address dst = advance(item.at[0], along, element_bytes(DST_TYPE));
    [[unroll]] for (uint i = 0; i < SIDE / LINES; i++) {
        uint y = THREAD / SIDE + i * LINES;
        if (y < left.y) store_element(DST_TYPE, advance(dst, y, args.dst_y_stride), tile[along][y]);
    }
}
