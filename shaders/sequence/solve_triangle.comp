// SOLVE_TRI: forward substitution, a column to an invocation and BLOCK rows at a time.
#include "lib/kernel.glsl"

ARGUMENTS(
    Tensor matrix;
    Tensor right;
    Tensor dst;
)

const uint BLOCK = 16;

// A square of the matrix, column by column. Past the edge it repeats the last row and column.
shared vec4 square[BLOCK][BLOCK / 4];

void stage_square(uint first_row, uint first_column, uvec2 batch) {
    barrier();
    [[unroll]] for (uint first = 0; first < BLOCK * BLOCK; first += THREADS) {
        uvec2 place = uvec2((first + THREAD) % BLOCK, (first + THREAD) / BLOCK);
        uvec2 at = min(uvec2(first_column, first_row) + place, args.matrix.shape.xy - 1);
        square[place.x][place.y / 4][place.y % 4] = F32(element_address(args.matrix, uvec4(at, batch))).v;
    }
    barrier();
}

void main() {
    uvec4 shape = args.dst.shape;
    uvec3 job = unflatten(GROUP, uvec3(ceil_div(shape.x, THREADS), shape.zw));
    uint column = job.x * THREADS + THREAD;
    bool exists = column < shape.x;
    Address right = element_address(args.right, uvec4(column, 0, job.yz));
    Address dst = element_address(args.dst, uvec4(column, 0, job.yz));
    for (uint first = 0; first < shape.y; first += BLOCK) {
        float rest[BLOCK], known[BLOCK];
        [[unroll]] for (uint i = 0; i < BLOCK; i++) {
            rest[i] = exists && first + i < shape.y ? F32(advance(right, first + i, args.right.stride.y)).v : 0;
        }
        for (uint earlier = 0; earlier < first; earlier += BLOCK) {
            [[unroll]] for (uint j = 0; j < BLOCK; j++) {
                known[j] = exists ? F32(advance(dst, earlier + j, args.dst.stride.y)).v : 0;
            }
            stage_square(first, earlier, job.yz);
            [[unroll]] for (uint j = 0; j < BLOCK; j++) {
                [[unroll]] for (uint i = 0; i < BLOCK; i++) rest[i] -= square[j][i / 4][i % 4] * known[j];
            }
        }
        stage_square(first, first, job.yz);
        [[unroll]] for (uint j = 0; j < BLOCK; j++) {
            float solved = rest[j] / square[j][j / 4][j % 4];
            if (exists && first + j < shape.y) F32(advance(dst, first + j, args.dst.stride.y)).v = solved;
            [[unroll]] for (uint i = j + 1; i < BLOCK; i++) rest[i] -= square[j][i / 4][i % 4] * solved;
        }
    }
}
