// GET_ROWS_BACK: each row of `dst` is the sum of the rows of the source that have its number.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS Tensor numbers;
#include "indexed/each.glsl"

float value_at(uvec4 index) {
    float sum = 0;
    for (uint row = 0; row < args.numbers.shape.x; row++) {
        uint number = U32(advance(args.numbers.at, row, args.numbers.stride.x)).v;
        if (number == index.y) sum += source_at(uvec4(index.x, row, 0, 0));
    }
    return sum;
}
