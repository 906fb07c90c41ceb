// Reads a few neighbouring elements of a cell as halves. A patch is one block of a quantised cache; blocks are too
// small and too misaligned there for the decoders of lib/format.glsl, which take 64 values at a time.

// `type` is a constant, and so is a patch's `number` in a quantised cache.
uint patch_bytes(uint type) { return type == TYPE_F16 ? 64 : type == TYPE_Q8_0 ? 34 : 18; }

// Elements `first` to `first + 3` of a cell's block `number`. Cells start on whole words, so odd blocks' codes do too.
uvec2 quantised_four(uint type, Address cell, uint number, uint first) {
    Address codes_at = cell + (type == TYPE_Q4_0 ? first % 16 : first) + (number * patch_bytes(type) + 2);
    uint codes = number % 2 == 1 ? U32(codes_at).v : uint(U16(codes_at).v) | uint(U16(codes_at + 2).v) << 16;
    codes = type == TYPE_Q4_0 ? codes >> first / 16 * 4 & 0x0f0f0f0fu : codes ^ 0x80808080u;
    // Under this exponent a code's bits count in ones.
    uvec2 biased = transpose_halves(codes & 0x00ff00ffu | 0x64006400u, codes >> 8 & 0x00ff00ffu | 0x64006400u);
    f16vec2 scale = f16vec2(F16(cell + number * patch_bytes(type)).v);
    uvec2 halves;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        precise f16vec2 values = unpackFloat2x16(biased[i]) - f16vec2(type == TYPE_Q4_0 ? 1024 + 8 : 1024 + 128);
        halves[i] = packFloat2x16(values * scale);
    }
    return halves;
}

uvec2 load_four_halves(uint type, Address cell, uint number, uint first) {
    return type == TYPE_F16 ? U32x2(cell + 2 * first + number * 64).v : quantised_four(type, cell, number, first);
}

uvec4 load_eight_halves(uint type, Address cell, uint number, uint first) {
    if (type == TYPE_F16) return U32x4(cell + 2 * first + number * 64).v;
    return uvec4(load_four_halves(type, cell, number, first), load_four_halves(type, cell, number, first + 4));
}
