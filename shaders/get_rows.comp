// Decodes rows of a table, chosen by number or else all in order. Each invocation decodes one unit.
#pragma variants QUANTISED_FORMAT
#include "lib/kernel.glsl"
#include "lib/element.glsl"
#include "lib/format.glsl"

layout(constant_id = 5) const uint DST_TYPE = TYPE_F32;
// Whether rows of `dst` can be written 16 bytes at a time.
layout(constant_id = 6) const bool WIDE_STORES = false;

ARGUMENTS(
    Tensor table;
    Tensor numbers;
    Tensor dst;
    Address codebook;
    uint units;
)

void store_four(Address at, vec4 values) {
    if (WIDE_STORES) store_quad(DST_TYPE, at, values);
    else for (uint i = 0; i < 4; i++) store_element(DST_TYPE, advance(at, i, args.dst.stride.x), values[i]);
}

uint narrow_pair(vec2 values) { return element_bits(DST_TYPE, values.x) | element_bits(DST_TYPE, values.y) << 16; }

void store_eight(Address at, vec4 low, vec4 high) {
    if (WIDE_STORES && DST_TYPE != TYPE_F32) {
        U32x4(at).v = uvec4(narrow_pair(low.xy), narrow_pair(low.zw), narrow_pair(high.xy), narrow_pair(high.zw));
        return;
    }
    store_four(at, low);
    store_four(advance(at, 4, args.dst.stride.x), high);
}

void main() {
    prepare_decoder(args.codebook);
    uint length = args.dst.shape.x;
    uvec4 item = unflatten(GLOBAL_THREAD, uvec4(args.units, args.dst.shape.yzw));
    if (item.w >= args.dst.shape.w) return;

    uvec3 row = item.yzw;
    if (args.numbers.at != 0) row.x = min(U32(element_address(args.numbers, uvec4(row, 0))).v, args.table.shape.y - 1);
    Unit raw = fetch_unit(weight_row(args.table, row), item.x);
    Address dst = row_address(args.dst, item.yzw);
    [[unroll]] for (uint r = 0; r < 4; r++) {
        Run run = decode_run(raw, item.x, r);
        [[unroll]] for (uint n = 0; n < 4; n += 2) {
            uint first = RUN_VALUES * run_position(RUN_ORDER, item.x, r) + 4 * n;
            Address at = advance(dst, first, args.dst.stride.x);
            if (first < length) store_eight(at, run_values(run, n), run_values(run, n + 1));
        }
    }
}
