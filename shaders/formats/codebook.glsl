// The IQ1, IQ2 and IQ3 formats pick groups of values, a byte each, from a codebook. It is copied to shared memory,
// which serves scattered reads much faster than the cache.
shared uint codebook[TABLE_BYTES / 4];

void prepare_decoder(Address stored) {
    for (uint chunk = THREAD; chunk < TABLE_BYTES / 16; chunk += THREADS) {
        uvec4 words = U32x4(stored + 16 * chunk).v;
        [[unroll]] for (uint i = 0; i < 4; i++) codebook[4 * chunk + i] = words[i];
    }
    barrier();
}

// A run of two entries with eight values each.
uvec4 two_entries(uvec2 entries) {
    uvec2 at = 2 * entries;
    return uvec4(codebook[at.x], codebook[at.x + 1], codebook[at.y], codebook[at.y + 1]);
}

// A run of four entries with four values each.
uvec4 four_entries(uvec4 entries) {
    return uvec4(codebook[entries.x], codebook[entries.y], codebook[entries.z], codebook[entries.w]);
}

// Negates each byte of `magnitudes`, none of which is zero, whose bit in the low half of `signs` is set.
uvec4 with_signs(uvec4 magnitudes, uint signs) {
    uvec4 negative = bit_to_each_byte(signs, 0, 0);
    return (magnitudes ^ negative * 0xffu) + negative;
}

// The signs of two groups of eight values, from seven bits each: a group has an even number of negative values.
uint even_signs(uvec2 seven_bits) {
    uvec2 signs = seven_bits | (uvec2(bitCount(seven_bits)) & 1) << 7;
    return signs.x | signs.y << 8;
}

// In the XXS formats, a word holds those bits for two runs, and then a 4-bit scale.
uint xxs_signs(uint word, uint run) { return even_signs(uvec2(word) >> uvec2(0, 7) + 14 * (run % 2) & 0x7fu); }

// The f16 `factor` times the odd number that a small scale stands for.
float odd_scale(uint factor, uint scale) { return unpackHalf2x16(factor).x * float(2 * scale + 1); }
