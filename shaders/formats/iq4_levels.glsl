// The codes of IQ4_NL and IQ4_XS: each nibble picks one of 16 signed bytes. In shared memory each has its own bank.
shared uint iq4_levels[16];

void prepare_decoder(Address unused) {
    const uvec4 LEVELS = uvec4(0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u);
    for (uint i = THREAD; i < 16; i += THREADS) iq4_levels[i] = LEVELS[i / 4] >> 8 * (i % 4) & 0xffu;
    barrier();
}

uvec4 iq4_codes(uvec4 bytes, uint upper) {
    uvec4 codes = uvec4(0);
    [[unroll]] for (uint i = 0; i < 16; i++) {
        codes[i / 4] += iq4_levels[bytes[i / 4] >> 8 * (i % 4) + 4 * upper & 0xfu] << 8 * (i % 4);
    }
    return codes;
}
