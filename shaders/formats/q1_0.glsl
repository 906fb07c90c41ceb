// Side: f16 scale. Body: a bit for each value, set for the scale and clear for its negative.
const int ZERO_CODE = 1;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec2 bits;
    uint scale;
};

Unit fetch_unit(Row row, uint unit) {
    return Unit(body_words(row, unit / 2, 8 * (unit % 2)), side_half(row, unit / 2, 0));
}

Run decode_run(Unit raw, uint unit, uint run) {
    return Run(bit_to_each_byte(raw.bits[run / 2], 16 * (run % 2), 1), unpackHalf2x16(raw.scale).x, 0);
}
