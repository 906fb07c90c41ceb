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
