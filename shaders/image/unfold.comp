// IM2COL and IM2COL_3D: a row of `dst` holds all that the window covers at one position. An invocation has one column
// of the rows of STRIP positions along x.
#include "lib/kernel.glsl"
#include "image/image.glsl"

layout(constant_id = 2) const uint DST_TYPE = TYPE_F16;
layout(constant_id = 3) const uint SRC_TYPE = TYPE_F32;
layout(constant_id = 4) const uint STRIP = 8;

ARGUMENTS(
    Image image;
    Address dst;
    Window window;
    Divisor columns;
    Divisor taps[3];
    // Strips along x, then positions along y and z.
    Divisor strips[3];
    uint width;
    // Lines of positions are numbered through y, z and the images. `dst` starts with this one.
    uint first_line;
    uint items;
)

void main() {
    uint number = GLOBAL_THREAD;
    if (number >= args.items) return;
    uint column = peel(number, args.columns), channel = column;
    uvec3 tap = peel(channel, args.taps), position;
    position.x = STRIP * peel(number, args.strips[0]);
    uint row_bytes = args.columns.value * element_bytes(DST_TYPE);
    Address dst = advance(args.dst, number * args.width + position.x, row_bytes) + column * element_bytes(DST_TYPE);
    number += args.first_line;
    position.y = peel(number, args.strips[1]);
    position.z = peel(number, args.strips[2]);

    uvec3 place = tap_place(args.window, position, tap);
    Address line = advance(plane_address(args.image, channel, number), uvec3(0, place.yz), args.image.stride);
    uint line_end = is_inside(args.image, uvec3(0, place.yz)) ? args.image.extent.x : 0;
    float values[STRIP];
    [[unroll]] for (uint i = 0; i < STRIP; i++) {
        uint x = place.x + i * args.window.stride.x;
        values[i] = x < line_end ? load_element(SRC_TYPE, advance(line, x, args.image.stride.x)) : 0;
    }
    [[unroll]] for (uint i = 0; i < STRIP; i++) {
        if (position.x + i < args.width) store_element(DST_TYPE, advance(dst, i, row_bytes), values[i]);
    }
}
