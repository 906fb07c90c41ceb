// CONCAT: `second` starts at `offset`.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS Tensor second; uvec4 offset;
#include "indexed/each.glsl"

float value_at(uvec4 index) {
    bool in_first = all(lessThan(index, args.src.shape));
    Address at = in_first ? element_address(args.src, index) : element_address(args.second, index - args.offset);
    return load_element(SRC_TYPE, at);
}
