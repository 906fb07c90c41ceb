// The codes of Q5_0 and Q5_1: nibbles as in Q4_0, and a word with each value's fifth bit.
uvec4 five_bit_codes(uvec4 low, uint fifth_bits, uint upper) {
    return nibbles(low, upper) | bit_to_each_byte(fifth_bits, 16 * upper, 4);
}
