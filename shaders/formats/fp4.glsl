// The codes of MXFP4 and NVFP4. A nibble has a sign above one of the magnitudes 0, 1, 2, 3, 4, 6, 8 and 12 halves.
const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

// Works on all eight nibbles of each word at once.
uvec4 fp4_codes(uvec4 bytes, uvec4 upper) {
    // Steps are twice as long above 4, and the last is twice as long again.
    uvec4 steps = bytes & 0x77777777u, long_steps = bytes & (bytes >> 2 & 0x11111111u) * 3;
    uvec4 magnitudes = steps + long_steps + (long_steps & long_steps << 1 & 0x22222222u);
    // Minus zero must not count as negative.
    uvec4 negative = (bytes & steps + 0x77777777u & 0x88888888u) >> 3, signs = negative * 15;
    return join_nibbles(magnitudes - negative ^ signs, signs, upper);
}
