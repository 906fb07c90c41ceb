// Joins the parts into which attention divided its cells. An invocation takes four values of a row.
#include "lib/kernel.glsl"
#include "attention/attention.glsl"

// Parts whose loads are issued together.
const uint AT_ONCE = 16;

void main() {
    uint row = GLOBAL_THREAD / (VALUE_SIZE / 4), first = GLOBAL_THREAD % (VALUE_SIZE / 4) * 4;
    if (row >= args.queries.shape.y * args.queries.shape.z * args.queries.shape.w) return;

    vec4 sums = vec4(0);
    float largest = NO_SCORE, total = 0;
    for (uint start = 0; start < args.parts.value; start += AT_ONCE) {
        vec4 values[AT_ONCE];
        vec2 largest_and_total[AT_ONCE];
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
            Address partial = advance(args.partial_sums, row * args.parts.value + start + i, PARTIAL_BYTES);
            bool exists = start + i < args.parts.value;
            values[i] = exists ? F32x4(partial + 4 * first).v : vec4(0);
            largest_and_total[i] = exists ? F32x2(partial + 4 * VALUE_SIZE).v : vec2(NO_SCORE, 0);
        }
        float before = largest;
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) largest = max(largest, largest_and_total[i].x);
        sums *= exp2(before - largest);
        total *= exp2(before - largest);
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
            float weight = exp2(largest_and_total[i].x - largest);
            sums += weight * values[i];
            total += weight * largest_and_total[i].y;
        }
    }
    store_final(row, first, sums, largest, total);
}
