// The codes of IQ1_S and IQ1_M, in eighths. An entry is eight of -1, 0 and 1, all raised or lowered by an eighth.
// The codebook has each plus 1 in a nibble: the first four in the low nibbles of a word.
#include "formats/codebook.glsl"

const int ZERO_CODE = 9;
const bool HAS_OFFSET = false;

// `low` has the low bytes of two entries, `tops` the top three bits of each, and `lowered` a flag for each.
uvec4 iq1_codes(uint low, uvec2 tops, uvec2 lowered) {
    uvec2 entries = uvec2(low, low >> 8) & 0xffu | (tops & 7) << 8;
    uvec2 fields = uvec2(codebook[entries.x], codebook[entries.y]), shifts = (~lowered & 1) * 0x02020202u;
    return uvec4(fields.x << 3, fields.x >> 1, fields.y << 3, fields.y >> 1) & 0x18181818u | shifts.xxyy;
}
