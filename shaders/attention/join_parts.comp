// Joins the parts into which attention divided its cells. An invocation takes four values of a row.
#include "lib/kernel.glsl"
#include "attention/attention.glsl"

// Parts whose loads are issued together.
const uint AT_ONCE = 16;

void main() {
    uint row = GLOBAL_THREAD / (VALUE_SIZE / 4), first = GLOBAL_THREAD % (VALUE_SIZE / 4) * 4;
    if (row >= args.dst_rows) return;

    uint parts = args.parts.value;
    vec4 sums = vec4(0);
    float largest = NO_SCORE, total = 0;
    for (uint start = 0; start < parts; start += AT_ONCE) {
        vec4 values[AT_ONCE], largest_and_total[AT_ONCE];
        uint largest_word;
        do {
            largest_word = 0;
            [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
                Address partial = advance(args.partial_sums, row * parts + min(start + i, parts - 1), PARTIAL_BYTES);
                values[i] = glimpse(PARTS_HANDED_OVER, partial + 4 * first);
                largest_and_total[i] = glimpse(PARTS_HANDED_OVER, partial + 4 * VALUE_SIZE);
                largest_word = max(largest_word, largest_of(floatBitsToUint(values[i])));
                largest_word = max(largest_word, largest_of(floatBitsToUint(largest_and_total[i]).xyxy));
            }
        } while (PARTS_HANDED_OVER && must_wait(largest_word));
        float before = largest;
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) largest = max(largest, largest_and_total[i].x);
        sums *= exp2(before - largest);
        total *= exp2(before - largest);
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
            float weight = start + i < parts ? exp2(largest_and_total[i].x - largest) : 0;
            sums += weight * values[i];
            total += weight * largest_and_total[i].y;
        }
    }
    store_final(row, first, sums, largest, total);
}
