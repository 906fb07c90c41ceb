// Decodes weights for matrix units.
#if QUANTISED

// Under the right exponent a code's bits count in ones, so each half is a code plus a known bias.
uvec4 biased_halves(uvec4 bytes, uint run_half, uint mask, uint exponent) {
    uvec2 words = run_half == 0 ? bytes.xy : bytes.zw;
    return uvec4(words.x, words.x >> 8, words.y, words.y >> 8) & mask ^ in_register(exponent);
}

// The same for nibbles, which then count in 2^-fraction_bits.
uvec4 biased_nibbles(uvec4 bytes, uint run_half, uint upper, uint fraction_bits) {
    uint exponent = 0x64006400u - (4 * upper + fraction_bits) * 0x04000400u;
    return biased_halves(bytes, run_half, 0x000f000fu << 4 * upper, exponent);
}

float nibble_bias(uint upper, uint fraction_bits) { return 1024 >> 4 * upper + fraction_bits; }

// Half a run as f16. Its values go in fours as 0 and 2, then 1 and 3.
uvec4 decode_halves(Unit raw, uint unit, uint r, uint run_half) {
    Run run = decode_run(raw, unit, r);
#ifdef LEVEL_CUBIC
    uvec4 halves = biased_nibbles(LEVEL_BYTES(raw, r), run_half, r % 2, 3);
    vec4 scaled = run.scale * LEVEL_CUBIC;
    f16vec2 cubic[] = {f16vec2(scaled.x), f16vec2(scaled.y), f16vec2(scaled.z), f16vec2(scaled.w)};
    [[unroll]] for (uint i = 0; i < 4; i++) {
        precise f16vec2 x = unpackFloat2x16(halves[i]) - f16vec2(nibble_bias(r % 2, 3) + 1);
        halves[i] = packFloat2x16(fma(fma(fma(cubic[3], x, cubic[2]), x, cubic[1]), x, cubic[0]));
    }
    return halves;
#else
#ifdef RUN_BYTES
    uvec4 halves = biased_nibbles(RUN_BYTES(raw, r), run_half, RUN_NIBBLE(r), 0);
    float bias = nibble_bias(RUN_NIBBLE(r), 0) + ZERO_CODE;
#else
    uvec4 halves = biased_halves(run.codes, run_half, 0x00ff00ffu, 0x64806480u);
    float bias = 1024 + 128 + ZERO_CODE;
#endif
    f16vec2 line = f16vec2(run.scale, run.offset);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        precise f16vec2 codes = unpackFloat2x16(halves[i]) - f16vec2(bias);
        halves[i] = packFloat2x16(HAS_OFFSET ? fma(codes, line.xx, line.yy) : codes * line.xx);
    }
    return halves;
#endif
}

#elif BLOCK_BYTES == 4

// They are rounded only at their use, so that nothing waits for the load until then.
#define Eight mat2x4

// Eight values from `first`, a multiple of 8. Those past the row's end are zero.
Eight fetch_eight(Row row, uint first) { return Eight(row_values(row, first), row_values(row, first + 4)); }

uvec4 as_halves(Eight eight) { return to_halves(eight[0], eight[1]); }

#else

#define Eight uvec4

// The same in 16 bits each. Those past the row's end repeat others.
Eight fetch_eight(Row row, uint first) {
    // Not as a read-only Chunk, with which tiles take 4% longer.
    if (ALIGNED) return U32x4(advance(row.body, RAGGED ? min(first, row.blocks - 8) : first, 2)).v;
    uvec4 bits = uvec4(0);
    [[unroll]] for (uint i = 0; i < 8; i++) {
        bits[i / 2] |= uint(U16(advance(row.body, min(first + i, row.blocks - 1), 2)).v) << 16 * (i % 2);
    }
    return bits;
}

uvec4 as_halves(Eight bits) {
    return FORMAT != TYPE_BF16 ? bits : to_halves(widen_four(FORMAT, bits.xy), widen_four(FORMAT, bits.zw));
}

#endif
