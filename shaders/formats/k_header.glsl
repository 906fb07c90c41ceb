// The first 16 bytes of Q4_K and Q5_K: two f16 factors, then a 6-bit scale and minimum for each 32 values.
// Those of the first four fill the low bits of words 1 and 2. Those of the last four have their nibbles in word 3
// and their top two bits above the first four's.
Run scaled_by_header(uvec4 codes, uvec4 header, uint unit, uint run) {
    uvec2 first_four = header.yz & 0x3f3f3f3fu;
    uvec2 last_four = uvec2(header.w, header.w >> 4) & 0x0f0f0f0fu | header.yz >> 2 & 0x30303030u;
    uvec2 of_unit = (unit % 4 < 2 ? first_four : last_four) >> 16 * (unit % 2);
    vec2 line = unpackHalf2x16(header.x) * vec2(of_unit >> 8 * (run / 2) & 0xffu);
    return Run(codes, line.x, -line.y);
}
