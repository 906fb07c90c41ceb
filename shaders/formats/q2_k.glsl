// Body: a byte for each run, with a 4-bit minimum above a 4-bit scale; then 64 bytes of bit pairs. In each half of a
// block, values 32 apart share a byte. Side: f16 factors for the scales and for the minima.
const int ZERO_CODE = 0;
const bool HAS_OFFSET = true;

struct Unit {
    uvec4 codes;
    uvec2 scales;
    uint factors;
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4;
    return Unit(body_chunk(row, block, 1 + unit % 4), body_words(row, block, 4 * (unit & 2)), side_word(row, block, 0));
}

Run decode_run(Unit raw, uint unit, uint run) {
    uint scales = raw.scales[run / 2] >> 8 * (unit % 2);
    vec2 line = unpackHalf2x16(raw.factors) * vec2(uvec2(scales) >> uvec2(0, 4) + 16 * (run % 2) & 0xfu);
    return Run(bit_pairs(raw.codes, run), line.x, -line.y);
}
