// Decodes rows of a table, chosen by number or else all in order. Each invocation decodes one unit.
#pragma variants QUANTISED_FORMAT
#include "lib/kernel.glsl"
#include "lib/element.glsl"
#include "lib/format.glsl"

layout(constant_id = 5) const uint DST_TYPE = TYPE_F32;
layout(constant_id = 6) const bool BY_QUADS = false;

ARGUMENTS(
    Tensor table;
    Tensor numbers;
    Tensor dst;
    Address codebook;
)

void store_four(Address at, vec4 values) {
    if (BY_QUADS) store_quad(DST_TYPE, at, values);
    else for (uint i = 0; i < 4; i++) store_element(DST_TYPE, advance(at, i, args.dst.stride.x), values[i]);
}

void main() {
    prepare_decoder(args.codebook);
    uint length = args.dst.shape.x, units = 4 * ceil_div(length, SPAN_VALUES);
    uvec4 item = unflatten(GLOBAL_THREAD, uvec4(units, args.dst.shape.yzw));
    if (item.w >= args.dst.shape.w) return;

    uvec3 row = item.yzw;
    if (args.numbers.at != 0) row.x = min(U32(element_address(args.numbers, uvec4(row, 0))).v, args.table.shape.y - 1);
    Unit raw = fetch_unit(weight_row(args.table, row), item.x);
    Address dst = row_address(args.dst, item.yzw);
    [[unroll]] for (uint r = 0; r < 4; r++) {
        Run run = decode_run(raw, item.x, r);
        [[unroll]] for (uint n = 0; n < 4; n++) {
            uint first = RUN_VALUES * run_position(RUN_ORDER, item.x, r) + 4 * n;
            if (first < length) store_four(advance(dst, first, args.dst.stride.x), run_values(run, n));
        }
    }
}
