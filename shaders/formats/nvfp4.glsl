// Side: an unsigned E4M3 scale for each run. Body: 8 bytes a run, whose low nibbles are its first half.
#include "formats/fp4.glsl"

struct Unit {
    uvec4 codes[2];
    uint scales;
};

Unit fetch_unit(Row row, uint unit) {
    return Unit(uvec4[](body_chunk(row, unit, 0), body_chunk(row, unit, 1)), side_word(row, unit, 0));
}

Run decode_run(Unit raw, uint unit, uint run) {
    uvec4 bytes = run % 2 == 0 ? raw.codes[run / 2].xyxy : raw.codes[run / 2].zwzw;
    uint bits = raw.scales >> 8 * run & 0xffu;
    // Read as an f16, whose exponent's bias is greater by 8. The pattern for NaN counts as zero.
    float half_scale = bits == 0x7fu ? 0 : 128 * unpackHalf2x16((bits & 0x7fu) << 7).x;
    return Run(fp4_codes(bytes, uvec4(0, 0, 1, 1)), half_scale, 0);
}
