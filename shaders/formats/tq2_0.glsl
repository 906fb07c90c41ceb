// Body: bit pairs as in Q2_K. Side: f16 scale.
const int ZERO_CODE = 1;
const bool HAS_OFFSET = false;

struct Unit {
    uvec4 codes;
    uint scale;
};

Unit fetch_unit(Row row, uint unit) { return Unit(body_chunk(row, unit / 4, unit % 4), side_half(row, unit / 4, 0)); }

Run decode_run(Unit raw, uint unit, uint run) { return Run(bit_pairs(raw.codes, run), unpackHalf2x16(raw.scale).x, 0); }
