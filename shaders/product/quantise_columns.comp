// Prepares activations for integer_tiles.comp. An invocation takes eight values, so four of them share a scale.
#include "lib/kernel.glsl"
#include "product/columns.glsl"
#include "product/quantised_columns.glsl"

// Whether a span's two stretches take 32 values in turn.
layout(constant_id = 6) const bool INTERLEAVED = false;

void store_eight(Address packed, uint first, mat2x4 values) {
    float largest = max(cluster_max(largest_size(), 4), 1e-30);
    // Two bits shorter, so that its product with SUM_BIAS is exact.
    float scale = uintBitsToFloat(floatBitsToUint(largest / 127) & ~3u);
    uvec2 codes = uvec2(packSnorm4x8(values[0] / largest), packSnorm4x8(values[1] / largest));
    float sum = 127 * scale * dot(unpackSnorm4x8(codes.x) + unpackSnorm4x8(codes.y), vec4(1));
    // max() and the rounding drop a NaN, which must reach the result.
    float unrounded = dot(values[0] + values[1], vec4(1));
    float run_sum = cluster_sum(isnan(unrounded) ? unrounded : sum, 2);
    sum = run_sum + subgroupShuffleXor(run_sum, 2);

    uint number = INTERLEAVED ? first / 256 * 2 + first / 32 % 2 : first / STRETCH_VALUES;
    uint place = INTERLEAVED ? first / 64 % 4 * 32 + first % 32 : first % STRETCH_VALUES;
    Address stretch = advance(packed, number, 16 * STRETCH_PIECES);
    U32x2(stretch + place).v = codes;
    vec4 scales = vec4(isnan(sum) ? sum : scale, -SUM_BIAS * scale, sum, run_sum);
    if (place % 32 == 0) F32x4(stretch + STRETCH_VALUES + place / 2).v = scales;
}

void main() {
    Address column = source_column(), packed = packed_column();
    uint length = args.activations.shape.x;
    uint stretches = INTERLEAVED ? 2 * ceil_div(length, 2 * STRETCH_VALUES) : ceil_div(length, STRETCH_VALUES);
    for (uint first = 8 * THREAD; first < stretches * STRETCH_VALUES; first += 8 * THREADS) {
        sizes = vec4(0);
        store_eight(packed, first, measure(column, first));
    }
    float factor = norm_factor();
    if (THREAD == 0) F32(advance(packed, stretches, 16 * STRETCH_PIECES)).v = factor;
}
