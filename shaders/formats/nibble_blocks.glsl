// Side: f16 scale. Body: 16 bytes, whose low nibbles are the block's first run and whose high ones its second.
#define PAIRED_RUNS

struct Unit {
    uvec4 codes[2];
    uint scales;
};

Unit fetch_unit(Row row, uint unit) {
    return Unit(uvec4[](body_chunk(row, 2 * unit, 0), body_chunk(row, 2 * unit + 1, 0)), side_halves(row, unit));
}
