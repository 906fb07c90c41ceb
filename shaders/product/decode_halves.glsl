// Decodes weights for matrix units.

// Half a run as f16: of each four values, 0 and 2, then 1 and 3.
uvec4 decode_halves(Unit raw, uint unit, uint r, uint run_half) {
    Run run = decode_run(raw, unit, r);
#if QUANTISED
    // Under the right exponent a code's bits count in ones, so the half is the code plus a known bias.
#ifdef RUN_BYTES
    run.codes = RUN_BYTES(raw, r);
    uint mask = 0x000f000fu << 4 * RUN_NIBBLE(r), exponent = RUN_NIBBLE(r) == 0 ? 0x64006400u : 0x54005400u;
    float bias = RUN_NIBBLE(r) == 0 ? 1024 : 64;
#else
    uint mask = 0x00ff00ffu, exponent = 0x64806480u;
    float bias = 1024 + 128;
#endif
    uvec2 words = run_half == 0 ? run.codes.xy : run.codes.zw;
    uvec4 biased = uvec4(words.x, words.x >> 8, words.y, words.y >> 8) & mask ^ in_register(exponent);
    f16vec2 line = f16vec2(run.scale, run.offset);
    uvec4 halves;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        precise f16vec2 codes = unpackFloat2x16(biased[i]) - f16vec2(bias + ZERO_CODE);
        halves[i] = packFloat2x16(HAS_OFFSET ? fma(codes, line.xx, line.yy) : codes * line.xx);
    }
    return halves;
#else
    if (FORMAT == TYPE_F16 && ALIGNED) {
        uint first = run.first + 8 * run_half;
        uvec4 words = RAGGED && first >= run.row.blocks ? uvec4(0) : U32x4(advance(run.row.body, first, 2)).v;
        return uvec4(transpose_halves(words.x, words.y), transpose_halves(words.z, words.w));
    }
    return to_halves(run_values(run, 2 * run_half).xzyw, run_values(run, 2 * run_half + 1).xzyw);
#endif
}
