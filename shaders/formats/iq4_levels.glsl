// The codes of IQ4_NL and IQ4_XS. Each nibble picks one of these signed bytes, in hexadecimal:
//   81 98 ad bf cf dd ea f6 01 0d 19 26 35 45 59 71
// GLSL has no lookup within a word, and a table in shared memory costs three instructions a value. So the 32 nibbles of
// a block are turned into four planes of bits, in which one instruction works on all of them.

// The low nibbles of the levels, from the last to the first.
const uint64_t IQ4_LOW_NIBBLES = 0x195569d16adffd81ul;

// Swaps bit j of each nibble of word k with bit k of that nibble of word j.
uvec4 transpose_nibble_bits(uvec4 words) {
    words = select_bits(uvec4(0x55555555u), uvec4(words.xz, words.xz >> 1), uvec4(words.yw << 1, words.yw)).xzyw;
    return select_bits(uvec4(0x33333333u), uvec4(words.xy, words.xy >> 2), uvec4(words.zw << 2, words.zw));
}

// The plane of one bit of the low nibbles. Its inputs are constant, so a few instructions remain of the whole tree.
uint iq4_low_plane(uvec4 planes, uint bit) {
    uvec4 quarters[4];
    [[unroll]] for (uint i = 0; i < 16; i++) quarters[i % 4][i / 4] = -(uint(IQ4_LOW_NIBBLES >> 4 * i + bit) & 1);
    uvec4 even = select_bits(planes.xxxx, quarters[1], quarters[0]);
    uvec4 four = select_bits(planes.yyyy, select_bits(planes.xxxx, quarters[3], quarters[2]), even);
    uvec4 two = select_bits(planes.zzzz, four.yyww, four.xxzz);
    return select_bits(planes.wwww, two.zzzz, two).x;
}

uvec4 iq4_codes(uvec4 bytes, uint upper) {
    uvec4 planes = transpose_nibble_bits(bytes), low;
    [[unroll]] for (uint bit = 0; bit < 4; bit++) low[bit] = iq4_low_plane(planes, bit);
    // The high nibble is the index less 8, and one less again for 9 to 14.
    uint lowered = planes.w & (planes.x ^ planes.y | planes.y ^ planes.z);
    uvec4 high = (bytes ^ 0x88888888u) - (uvec4(lowered) >> uvec4(0, 1, 2, 3) & 0x11111111u);
    return join_nibbles(transpose_nibble_bits(low), high, uvec4(upper));
}
