// Division by a multiplication, after Granlund and Montgomery. `ops::divisor` prepares the multiplier.
struct Divisor {
    uint value;
    uint multiplier;
};

// `n` is below 2^31.
uint quotient(uint n, Divisor divisor) {
    uint high, low;
    umulExtended(n, divisor.multiplier, high, low);
    return high + n >> findMSB(divisor.value - 1) + 1;
}

// Takes the innermost coordinate off the number `n`, and leaves the number of the others.
uint peel(inout uint n, Divisor extent) {
    uint rest = quotient(n, extent), coordinate = n - rest * extent.value;
    n = rest;
    return coordinate;
}

// The quotient as a CPU rounds it, or zero for a zero divisor. A GPU's own is a few last places off, which shows where
// it is rounded to a whole number. The remainder is made of half-length products, which are exact without any fma.
float rounded_quotient(float a, float b) {
    precise vec2 factors = vec2(a / b, b);
    precise vec2 high = uintBitsToFloat(floatBitsToUint(factors) & 0xfffff000u), low = factors - high;
    precise float remainder = a - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y;
    precise float refined = factors.x + remainder / b;
    return b == 0 ? 0 : refined;
}
