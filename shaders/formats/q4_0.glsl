// Each nibble is a code.
#include "formats/nibble_blocks.glsl"

const int ZERO_CODE = 8;
const bool HAS_OFFSET = false;

#define RUN_BYTES(raw, run) raw.codes[run / 2]
#define RUN_NIBBLE(run) (run % 2)

Run decode_run(Unit raw, uint unit, uint run) {
    return Run(nibbles(RUN_BYTES(raw, run), RUN_NIBBLE(run)), unpackHalf2x16(raw.scales)[run / 2], 0);
}
