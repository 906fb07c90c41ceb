// TOP_K_MASK, once `dst` is all -inf: an invocation copies the mask's value for one cell that is picked, or extra.
#include "lib/kernel.glsl"
#include "lib/element.glsl"

layout(constant_id = 2) const uint TYPE = TYPE_F16;

// Rows of a tensor that has as many as `dst`. Absent if `at` is zero.
struct Rows {
    Address at;
    uvec4 stride;
};

ARGUMENTS(
    Tensor dst;
    Tensor mask;
    Rows picks;
    Rows scores;
    Rows extras;
    Rows blocks;
    uint block_cells;
    uint pickable;
    uint picked_cells;
    uint cells_per_row;
)

Address address_in(Rows rows, uint x, uvec3 row) {
    return advance(advance(rows.at, row, rows.stride.yzw), x, rows.stride.x);
}

// The nth cell to keep in a row; one that does not exist for none.
uint kept_cell(uint n, uvec3 row) {
    if (n >= args.picked_cells) return U32(address_in(args.extras, n - args.picked_cells, row)).v;
    uint pick = U32(address_in(args.picks, n / args.block_cells, row)).v;
    if (pick >= args.pickable) return ~0u;
    if (args.scores.at != 0 && !(F32(address_in(args.scores, pick, row)).v > -INFINITY)) return ~0u;
    return args.blocks.at != 0 ? U32(address_in(args.blocks, n % args.block_cells, uvec3(pick, 0, 0))).v : pick;
}

void main() {
    uvec4 item = unflatten(GLOBAL_THREAD, uvec4(args.cells_per_row, args.dst.shape.yzw));
    if (item.w >= args.dst.shape.w) return;
    item.x = kept_cell(item.x, item.yzw);
    if (item.x >= args.dst.shape.x) return;
    float value = load_element(TYPE, element_address(args.mask, uvec4(item.x, item.yzw % args.mask.shape.yzw)));
    store_element(TYPE, element_address(args.dst, item), value);
}
