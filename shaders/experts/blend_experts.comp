// Sums each token's expert outputs by their shares, and adds an optional addend. An invocation takes four elements.
#include "lib/kernel.glsl"

layout(constant_id = 2) const uint CHOSEN = 8;
layout(constant_id = 3) const uint ROW_FOURS = 512;
layout(constant_id = 4) const bool OUTPUTS_HANDED_OVER = false;
layout(constant_id = 5) const bool SHARES_HANDED_OVER = false;
layout(constant_id = 6) const bool ADDEND_HANDED_OVER = false;
layout(constant_id = 7) const bool DST_HANDED_OVER = false;

ARGUMENTS(
    Tensor outputs;
    Tensor shares;
    Tensor addend;
    Tensor dst;
)

#include "lib/handover.glsl"

void main() {
    uvec4 place = uvec4(GLOBAL_THREAD % ROW_FOURS * 4, GLOBAL_THREAD / ROW_FOURS, 0, 0);
    if (place.y >= args.dst.shape.y) return;
    float shares[CHOSEN];
    [[unroll]] for (uint slot = 0; slot < CHOSEN; slot++) {
        shares[slot] = await_float(SHARES_HANDED_OVER, row_address(args.shares, uvec3(slot, place.y, 0)));
    }
    Address addend_at = element_address(args.addend, place), first = element_address(args.outputs, place.xzyw);
    vec4 addend = args.addend.at == 0 ? vec4(0) : glimpse(ADDEND_HANDED_OVER, addend_at), outputs[CHOSEN];
    uint largest_word;
    do {
        largest_word = 0;
        [[unroll]] for (uint slot = 0; slot < CHOSEN; slot++) {
            outputs[slot] = glimpse(OUTPUTS_HANDED_OVER, advance(first, slot, args.outputs.stride.y));
            largest_word = max(largest_word, largest_of(floatBitsToUint(outputs[slot])));
        }
    } while (OUTPUTS_HANDED_OVER && must_wait(largest_word));

    vec4 sum = vec4(0);
    [[unroll]] for (uint slot = 0; slot < CHOSEN; slot++) sum += shares[slot] * outputs[slot];
    sum += await_again(ADDEND_HANDED_OVER, addend_at, addend);
    publish(DST_HANDED_OVER, element_address(args.dst, place), sum);
}
