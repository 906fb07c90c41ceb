// Patches that lie `stride` apart, and overlap. The includer defines `term` afterwards.
float term(uvec4 index, ivec2 position, ivec2 tap);

// The sum of `term` over each of the `positions` whose patch covers `at`, with the tap that does.
float sum_of_overlaps(uvec4 index, ivec2 at, ivec2 positions, ivec2 taps, Divisor stride) {
    int step = int(stride.value);
    ivec2 last = min(ivec2(quotient(at.x, stride), quotient(at.y, stride)), positions - 1);
    float sum = 0;
    for (int y = last.y, row = at.y - y * step; y >= 0 && row < taps.y; y--, row += step) {
        for (int x = last.x, tap = at.x - x * step; x >= 0 && tap < taps.x; x--, tap += step) {
            sum += term(index, ivec2(x, y), ivec2(tap, row));
        }
    }
    return sum;
}
