// A gated delta net on matrix units, CHUNK tokens at a time. With S the state before a chunk, and a column for each
// token in K, Q and V:
//   U       = (V - S K before) T'     what the tokens write
//   outputs = S Q before + U A'
//   next S  = S whole + U after K'
// The diagonal `before` and `after` are the decay up to a token and from it on, and `whole` is the chunk's. They and
// the triangles T and A do not depend on S: prepare_delta_chunks.comp puts them in a *record* for each chunk and head.
// Each operand is split into two f16 parts, which together have nearly the precision of f32.
#include "lib/fragments.glsl"
#include "lib/slices.glsl"
#include "lib/spell_out.glsl"

layout(constant_id = 2) const uint SIZE = 128;

const uint CHUNK = 16, SLICES = SIZE / SLICE_VALUES;

#if EMULATED
#define EACH_SLICE(function) [[dont_unroll]] for (uint slice = 0; slice < SLICES; slice++) function(slice);
#else
#define EACH_SLICE(function) SPELL_FOUR(function, SLICES, 0)
#endif

// A record starts with four right matrices for each lane: T's first and last eight rows, then A's. After them, each
// seat has `before`, `after` and `whole` for its tokens.
const uint DECAYS_AT = 4 * WARP_SIZE * 16, RECORD_BYTES = DECAYS_AT + 4 * 3 * 16;

// The columns that a seat holds of two neighbouring sums.
#define SEAT_TOKENS (2 * SEAT + uvec4(0, 1, 8, 9))

Address token_vector(Tensor stream, uint head, uint token, uint sequence) {
    return row_address(stream, uvec3(head % stream.shape.y, token, sequence));
}

struct Split {
    uvec4 high, low;
};

vec4 leading_bits(vec4 values) { return uintBitsToFloat(floatBitsToUint(values) & 0xffffe000u); }

Split split(vec4 front, vec4 back) {
    vec4 front_high = leading_bits(front), back_high = leading_bits(back);
    return Split(to_halves(front_high, back_high), to_halves(front - front_high, back - back_high));
}

// A right matrix: its high part, then its low.
uvec4 split(vec4 values) { return to_halves(leading_bits(values), values - leading_bits(values)); }

Sums multiply_add(Split left, uvec4 right, Sums sums) {
    sums = multiply_add(left.low, right.xy, sums);
    sums = multiply_add(left.high, right.zw, sums);
    return multiply_add(left.high, right.xy, sums);
}

Sums multiply_slices(Split upper, Split lower, Split column, Sums sums) {
    sums = multiply_slices(upper.low, lower.low, column.high, sums);
    sums = multiply_slices(upper.high, lower.high, column.low, sums);
    return multiply_slices(upper.high, lower.high, column.high, sums);
}
