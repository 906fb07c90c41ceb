// Each byte is a fraction of 256 whose first digits in base 3 are codes. Body: 32 bytes for the first 160 values, and
// 16 for the next 80. Side: 4 bytes for the last 16, then an f16 scale. Neighbouring values lie in neighbouring bytes.
const int ZERO_CODE = 1;
const bool HAS_OFFSET = false;

struct Unit {
    uvec4 first;
    uvec4 next;
    uint last;
    uint scale;
};

Unit fetch_unit(Row row, uint unit) {
    uint block = unit / 4;
    uvec4 first = body_chunk(row, block, unit % 2), next = body_chunk(row, block, 2);
    return Unit(first, next, side_word(row, block, 0), side_half(row, block, 4));
}

// The digit of each byte that a multiplication by `power`, of 3, brings to the front.
uvec4 ternary_digits(uvec4 bytes, uvec4 power) {
    const uint EVEN = 0x00ff00ffu;
    uvec4 even = ((bytes & EVEN) * power & EVEN) * 3, odd = ((bytes >> 8 & EVEN) * power & EVEN) * 3;
    return even >> 8 & EVEN | odd & ~EVEN;
}

Run decode_run(Unit raw, uint unit, uint run) {
    const uvec4 POWERS = uvec4(1, 3, 9, 27), LATER_POWERS = uvec4(81, 1, 9, 81);
    bool later = unit % 4 >= 2, next = later && run > 0, last = unit % 4 == 3 && run == 3;
    uint power = later ? LATER_POWERS[run] * (next ? 1 + 2 * (unit % 2) : 1) : POWERS[run];
    uvec4 bytes = last ? uvec4(raw.last) : next ? raw.next : raw.first;
    return Run(ternary_digits(bytes, last ? POWERS : uvec4(power)), unpackHalf2x16(raw.scale).x, 0);
}
