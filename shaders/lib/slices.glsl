// Feeds matrix units straight from memory. A *slice* is 32 neighbouring f16 values of a row, which the four seats of a
// quad load together. That shuffles the terms of the sum, but in the same way on both sides.
const uint SLICE_VALUES = 32, SLICE_BYTES = 64;

uvec4 load_slice(Address at) { return U32x4(at + 16 * SEAT).v; }

// Quad q brings a slice each of rows q and q + 8 on the left, and of column q on the right.
Sums multiply_slices(uvec4 upper, uvec4 lower, uvec4 column, Sums sums) {
    sums = multiply_add(uvec4(upper.x, lower.x, upper.y, lower.y), column.xy, sums);
    return multiply_add(uvec4(upper.z, lower.z, upper.w, lower.w), column.zw, sums);
}
