// Images of up to three dimensions, and windows that slide over them: the shaders' side of `ops::image::Image`.
#include "lib/divisor.glsl"
#include "lib/element.glsl"

struct Image {
    Address at;
    uvec3 extent;
    uvec3 stride;
    uint channels;
    uint channel_stride;
    uint count;
    uint image_stride;
};

struct Window {
    uvec3 stride;
    uvec3 padding;
    uvec3 dilation;
};

// Places before the image wrap round to large numbers.
uvec3 tap_place(Window window, uvec3 position, uvec3 tap) {
    return position * window.stride + tap * window.dilation - window.padding;
}

bool is_inside(Image image, uvec3 place) { return all(lessThan(place, image.extent)); }

Address plane_address(Image image, uint channel, uint number) {
    return advance(advance(image.at, channel, image.channel_stride), number, image.image_stride);
}

// Zero outside the image. It always loads, so that many loads can be in flight.
float load_pixel(uint type, Image image, Address plane, uvec3 place) {
    float value = load_element(type, advance(plane, min(place, image.extent - 1), image.stride));
    return is_inside(image, place) ? value : 0;
}

uvec3 peel(inout uint n, Divisor extents[3]) {
    uvec3 place;
    [[unroll]] for (uint axis = 0; axis < 3; axis++) place[axis] = peel(n, extents[axis]);
    return place;
}
