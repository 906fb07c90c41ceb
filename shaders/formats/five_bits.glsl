// The codes of Q5_0 and Q5_1: nibbles as in Q4_0, and a word with each value's fifth bit.
uvec4 five_bit_codes(uvec4 low, uint fifth_bits, uint upper) {
    uvec4 four_each = uvec4(fifth_bits) >> uvec4(0, 4, 8, 12) + 16 * upper & 0xfu;
    // The product copies bit n to bit 8n + 4.
    return nibbles(low, upper) | four_each * 0x02040810u & 0x10101010u;
}
