// Body: 32 bytes whose nth bits are the top bits of the nth 32 values, then bit pairs as in Q2_K. Side: a 6-bit scale
// for each run, as 8 bytes of nibbles and 4 of bit pairs, and then an f16 factor.
const int ZERO_CODE = 4;
const bool HAS_OFFSET = false;

struct Unit {
    uvec4 top_bits;
    uvec4 low;
    // The aligned words that cover the side, and the bits to skip in the first.
    uvec4 side;
    uint skipped;
};

Unit fetch_unit(Row row, uint unit) {
    Unit raw;
    raw.top_bits = body_chunk(row, unit / 4, unit % 2);
    raw.low = body_chunk(row, unit / 4, 2 + unit % 4);
    Address side = side_address(row, unit / 4, 0);
    [[unroll]] for (uint i = 0; i < 4; i++) raw.side[i] = U32((side & ~3ul) + 4 * i).v;
    raw.skipped = 8 * (uint(side) & 2);
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) {
    uvec4 side = raw.skipped == 0 ? raw.side : raw.side >> 16 | raw.side.yzww << 16;
    uint shift = 8 * (unit % 2) + 2 * (unit & 2), place = 16 * (run % 2);
    uint scale = side[run / 2] >> shift >> place & 0xfu | (side.z >> shift >> place + 2 * (run / 2) & 3) << 4;
    uvec4 top = raw.top_bits >> 2 * (unit & 2);
    top = (run < 2 ? top << 2 - run : top >> run - 2) & 0x04040404u;
    return Run(bit_pairs(raw.low, run) | top, unpackHalf2x16(side.w).x * float(int(scale) - 32), 0);
}
