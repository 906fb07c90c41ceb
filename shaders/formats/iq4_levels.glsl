// The codes of IQ4_NL and IQ4_XS: each nibble picks one of 16 signed bytes. GLSL has no lookup within a word, so a
// table in shared memory decodes a byte at a time: its low nibble's level in byte 0, its high nibble's in byte 2.
// Several copies, side by side, keep most invocations out of one another's banks.
const uint IQ4_COPIES = TABLE_ROOM / 1024;
shared uint iq4_pairs[256][IQ4_COPIES];

// For matrix units, the least-squares cubic through the levels is much quicker. It misses none by as much as 1, where
// they are 11 to 24 apart.
#define LEVEL_CUBIC vec4(0.99, 91.50, 4.30, 41.45)
#define LEVEL_BYTES(raw, run) raw.codes[run / 2]

uint iq4_level(uint nibble) {
    uvec2 eight = nibble < 8 ? uvec2(0xbfad9881u, 0xf6eaddcfu) : uvec2(0x26190d01u, 0x71594535u);
    return (nibble % 8 < 4 ? eight.x : eight.y) >> 8 * (nibble % 4) & 0xffu;
}

void prepare_decoder(Address unused) {
    for (uint word = THREAD; word < 256 * IQ4_COPIES; word += THREADS) {
        uint byte = word / IQ4_COPIES;
        iq4_pairs[byte][word % IQ4_COPIES] = iq4_level(byte % 16) | iq4_level(byte / 16) << 16;
    }
    barrier();
}

uvec4 iq4_codes(uvec4 bytes, uint upper) {
    uvec4 codes;
    [[unroll]] for (uint word = 0; word < 4; word++) {
        uvec4 pairs;
        [[unroll]] for (uint i = 0; i < 4; i++) {
            pairs[i] = iq4_pairs[bitfieldExtract(bytes[word], int(8 * i), 8)][THREAD % IQ4_COPIES];
        }
        // Two low nibbles' levels, then the two high ones'.
        uvec2 twos = pairs.xz + pairs.yw * 256;
        codes[word] = upper == 0 ? bitfieldInsert(twos.x, twos.y, 16, 16) : bitfieldInsert(twos.y, twos.x >> 16, 0, 16);
    }
    return codes;
}
