// Sums each token's expert outputs by their shares, and adds an optional addend. An invocation takes four elements.
#include "lib/kernel.glsl"

layout(constant_id = 2) const uint CHOSEN = 8;

ARGUMENTS(
    Tensor outputs;
    Tensor shares;
    Tensor addend;
    Tensor dst;
)

void main() {
    uint fours = args.dst.shape.x / 4, element = GLOBAL_THREAD % fours * 4, token = GLOBAL_THREAD / fours;
    if (token >= args.dst.shape.y) return;
    uvec4 place = uvec4(element, token, 0, 0);
    vec4 addend = args.addend.at == 0 ? vec4(0) : F32x4(element_address(args.addend, place)).v, sum = vec4(0);
    [[unroll]] for (uint slot = 0; slot < CHOSEN; slot++) {
        float share = F32(row_address(args.shares, uvec3(slot, token, 0))).v;
        sum += share * F32x4(element_address(args.outputs, uvec4(element, slot, token, 0))).v;
    }
    F32x4(element_address(args.dst, place)).v = sum + addend;
}
