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
    uint along = THREAD % SIDE, line = THREAD / SIDE, words[SIDE / LINES];
    uvec3 row = uvec3(min(corner.y + along, args.dst.shape.y - 1), corner.zw);
    Address first = row_address(args.first, row), second = row_address(args.second, row);
    second -= Address(args.first.shape.x) * args.second.stride.x;
    [[unroll]] for (uint i = 0; i < SIDE / LINES; i++) {
        uint x = min(corner.x + line + i * LINES, args.dst.shape.x - 1);
        bool in_first = x < args.first.shape.x;
        words[i] = U32(advance(in_first ? first : second, x, in_first ? args.first.stride.x : args.second.stride.x)).v;
    }
    [[unroll]] for (uint i = 0; i < SIDE / LINES; i++) tile[line + i * LINES][along] = words[i];
    barrier();

    corner.xy += uvec2(along, line);
    if (corner.x >= args.dst.shape.x) return;
    Address dst = element_address(args.dst, corner);
    [[unroll]] for (uint y = 0; y < SIDE; y += LINES) {
        if (corner.y + y < args.dst.shape.y) U32(advance(dst, y, args.dst.stride.y)).v = tile[along][line + y];
    }
}
