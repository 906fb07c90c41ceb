// The codes of MXFP4 and NVFP4. A nibble has a sign above one of the magnitudes 0, 1, 2, 3, 4, 6, 8 and 12 halves.
const int ZERO_CODE = 16;
const bool HAS_OFFSET = false;

uvec4 fp4_codes(uvec4 bytes, uvec4 upper) {
    // Worked out for all nibbles at once: steps are twice as long above 4, and the last is twice as long again.
    uvec4 steps = bytes & 0x77777777u;
    uvec4 magnitudes = steps + (bytes & (bytes >> 2 & 0x11111111u) * 3) + (steps + 0x11111111u >> 2 & 0x22222222u);
    uvec4 negative = bytes >> 3 + 4 * upper & 0x01010101u;
    return ((magnitudes >> 4 * upper & 0x0f0f0f0fu | 0x10101010u) ^ negative * 0x1fu) + negative;
}
