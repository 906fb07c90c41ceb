// Body: the header, then 32 bytes a unit, whose low nibbles are its first two runs and whose high ones the others.
#include "formats/k_header.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = true;

#define PAIRED_RUNS

struct Unit {
    uvec4 header;
    uvec4 codes[2];
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4, first = 1 + 2 * (unit % 4);
    return Unit(body_chunk(row, block, 0), uvec4[](body_chunk(row, block, first), body_chunk(row, block, first + 1)));
}

#define RUN_BYTES(raw, run) raw.codes[run % 2]
#define RUN_NIBBLE(run) (run / 2)

Run decode_run(Unit raw, uint unit, uint run) {
    return scaled_by_header(nibbles(RUN_BYTES(raw, run), RUN_NIBBLE(run)), raw.header, unit, run);
}
