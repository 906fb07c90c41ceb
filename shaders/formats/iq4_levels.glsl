// The codes of IQ4_NL and IQ4_XS: each nibble picks one of 16 signed bytes.
const uvec4 IQ4_LEVELS = uvec4(0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u);

uvec4 iq4_codes(uvec4 indices) {
    uvec4 codes = uvec4(0);
    [[unroll]] for (uint i = 0; i < 16; i++) {
        uint index = indices[i / 4] >> 8 * (i % 4) & 0xfu;
        codes[i / 4] |= (IQ4_LEVELS[index / 4] >> 8 * (index % 4) & 0xffu) << 8 * (i % 4);
    }
    return codes;
}
