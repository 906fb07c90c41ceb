// Body: 128 bytes of low nibbles, 64 of upper bit pairs, and a signed scale for each run. Side: an f16 factor.
// In each half of a block, values 32 apart share a byte of bit pairs, and values 64 apart a byte of nibbles.
const int ZERO_CODE = 32;
const bool HAS_OFFSET = false;

struct Unit {
    uvec4 low[2];
    uvec4 high;
    uvec2 scales;
    uint factor;
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4, block_half = unit / 2 % 2, odd = unit % 2;
    Unit raw;
    [[unroll]] for (uint i = 0; i < 2; i++) raw.low[i] = body_chunk(row, block, 4 * block_half + 2 * i + odd);
    raw.high = body_chunk(row, block, 8 + 2 * block_half + odd);
    raw.scales = body_words(row, block, 192 + 8 * block_half);
    raw.factor = side_half(row, block, 0);
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) {
    uvec4 high = (run < 2 ? raw.high << 4 - 2 * run : raw.high >> 2 * run - 4) & 0x30303030u;
    int scale = bitfieldExtract(int(raw.scales[run / 2] >> 8 * (unit % 2)), int(16 * (run % 2)), 8);
    return Run(nibbles(raw.low[run % 2], run / 2) | high, unpackHalf2x16(raw.factor).x * float(scale), 0);
}
