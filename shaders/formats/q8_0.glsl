// Side: f16 scale. Body: 32 signed bytes.
const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec4 codes[4];
    // Those of the span's eight blocks; or only the unit's own, in their places.
    uvec4 scales;
};

Unit fetch_unit(Row row, uint unit) {
    uint first = unit / 4 * 8, own = unit / 2 % 2;
    Unit raw;
    [[unroll]] for (uint run = 0; run < 4; run++) {
        raw.codes[run] = body_chunk(row, first + 2 * run + own, unit % 2);
        if (!PLANAR || RAGGED) raw.scales[run] = side_half(row, first + 2 * run + own, 0) << 16 * own;
    }
    if (PLANAR && !RAGGED) raw.scales = U32x4(side_address(row, first, 0)).v;
    return raw;
}

Run decode_run(Unit raw, uint unit, uint run) {
    return Run(raw.codes[run], unpackHalf2x16(raw.scales[run] >> 16 * (unit / 2 % 2)).x, 0);
}
