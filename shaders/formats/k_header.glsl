// The first 16 bytes of Q4_K and Q5_K: two f16 factors, then a 6-bit scale and minimum for each 32 values.
// Those of the first four fill the low bits of words 1 and 2. Those of the last four have their nibbles in word 3
// and their top two bits above the first four's.
Run scaled_by_header(uvec4 codes, uvec4 header, uint unit, uint run) {
    // As bytes: the unit's two scales, then its two minima.
    uvec3 own = header.yzw >> 16 * (unit % 2);
    uint bytes = bitfieldInsert(own.x, own.y, 16, 16), nibbles = bitfieldInsert(own.z, own.z >> 4, 16, 16);
    bytes = unit % 4 < 2 ? bytes & 0x3f3f3f3fu : nibbles & 0x0f0f0f0fu | bytes >> 2 & 0x30303030u;
    vec2 line = unpackHalf2x16(header.x) * vec2(uvec2(bytes, bytes >> 16) >> 8 * (run / 2) & 0xffu);
    return Run(codes, line.x, -line.y);
}
