// As Q4_0, but each nibble picks a level.
#include "formats/iq4_levels.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

#define PAIRED_RUNS

struct Unit {
    uvec4 codes[2];
    uint scales;
};

Unit fetch_unit(Row row, uint unit) {
    return Unit(uvec4[](body_chunk(row, 2 * unit, 0), body_chunk(row, 2 * unit + 1, 0)), side_halves(row, unit));
}

Run decode_run(Unit raw, uint unit, uint run) {
    return Run(iq4_codes(raw.codes[run / 2], run % 2), unpackHalf2x16(raw.scales)[run / 2], 0);
}
