// CONCAT along x of a second source that is dense along y, as when a recurrent model puts a batch behind its last few
// tokens. Tiles turn in shared memory.
#include "lib/kernel.glsl"
#include "lib/divisor.glsl"

ARGUMENTS(
    Tensor dst;
    Tensor first;
    Tensor second;
    // Tiles along x and y, and matrices.
    Divisor extents[3];
)

const uint SIDE = 32, LINES = THREADS / SIDE;

shared uint tile[SIDE][SIDE + 1];

void main() {
    uvec4 corner = uvec4(0, 0, 0, GROUP);
    [[unroll]] for (uint axis = 0; axis < 3; axis++) corner[axis] = peel(corner.w, args.extents[axis]);
    corner.xy *= SIDE;
    [[unroll]] for (uint i = 0; i < SIDE / LINES; i++) {
        uvec2 place = uvec2(THREAD / SIDE + i * LINES, THREAD % SIDE);
        uvec4 index = uvec4(min(corner.xy + place, args.dst.shape.xy - 1), corner.zw);
        Address in_second = element_address(args.second, index - uvec4(args.first.shape.x, 0, 0, 0));
        tile[place.x][place.y] = U32(index.x < args.first.shape.x ? element_address(args.first, index) : in_second).v;
    }
    barrier();
    [[unroll]] for (uint i = 0; i < SIDE / LINES; i++) {
        uvec2 place = uvec2(THREAD % SIDE, THREAD / SIDE + i * LINES);
        uvec4 index = uvec4(corner.xy + place, corner.zw);
        if (all(lessThan(index.xy, args.dst.shape.xy))) U32(element_address(args.dst, index)).v = tile[place.x][place.y];
    }
}
