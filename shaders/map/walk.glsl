// Steps through several operands together, item by item: the shader's side of `ops::map::Walk`. The includer defines
// OPERANDS, with the result first, and OWN_ARGUMENTS. With PICKING, a last operand holds row numbers, which choose the
// rows of the operand PICKED.
#include "lib/divisor.glsl"
#include "lib/element.glsl"

layout(constant_id = 2) const uint PICKED = 0;
layout(constant_id = 3) const bool LONG_NUMBERS = false;

const uint PLACES = OPERANDS + PICKING, MAX_AXES = 40 / (2 + PLACES);

struct Axis {
    Divisor extent;
    uint stride[PLACES];
};

ARGUMENTS(
    Address start[PLACES];
    uint items;
    OWN_ARGUMENTS
    uint rank;
    uint pickable_rows;
    uint picked_stride;
    // Last, so that all that is read lies in few cache lines.
    Axis axes[MAX_AXES];
)

// Where an item lies in each operand. One that is not `wanted` can be read, but must not be written. One whose
// number picks no row lies in the last.
struct Item {
    Address at[PLACES];
    bool wanted;
    bool has_row;
};

// Stands at the operands' starts, for the item `number`, which it brings within the walk.
Item set_out(inout uint number) {
    Item item;
    item.wanted = number < args.items;
    item.has_row = true;
    number = min(number, args.items - 1);
    [[unroll]] for (uint i = 0; i < PLACES; i++) item.at[i] = args.start[i];
    return item;
}

void step_along(Axis axis, inout uint number, inout Item item) {
    uint coordinate = peel(number, axis.extent);
    [[unroll]] for (uint i = 0; i < PLACES; i++) item.at[i] = advance(item.at[i], coordinate, axis.stride[i]);
}

Item in_picked_row(Item item) {
#if PICKING
    uint row = U32(item.at[OPERANDS]).v, high_word = LONG_NUMBERS ? U32(item.at[OPERANDS] + 4).v : 0;
    item.has_row = row < args.pickable_rows && high_word == 0;
    item.wanted = item.wanted && (item.has_row || PICKED != 0);
    item.at[PICKED] = advance(item.at[PICKED], min(row, args.pickable_rows - 1), args.picked_stride);
#endif
    return item;
}

Item locate(uint number) {
    Item item = set_out(number);
    // Most walks have one axis, whose arguments then need no index.
    step_along(args.axes[0], number, item);
    [[dont_unroll]] for (uint axis = 1; axis < args.rank; axis++) step_along(args.axes[axis], number, item);
    return in_picked_row(item);
}
