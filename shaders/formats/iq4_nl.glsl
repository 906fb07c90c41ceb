// Each nibble picks a level.
#include "formats/nibble_blocks.glsl"
#include "formats/iq4_levels.glsl"

const int ZERO_CODE = 0;
const bool HAS_OFFSET = false;

Run decode_run(Unit raw, uint unit, uint run) {
    return Run(iq4_codes(raw.codes[run / 2], run % 2), unpackHalf2x16(raw.scales)[run / 2], 0);
}
