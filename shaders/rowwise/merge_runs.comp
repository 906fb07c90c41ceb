// Merges every WAYS sorted runs of keys into one. A key's place is the number of smaller keys in all of them.
#include "lib/kernel.glsl"
#include "rowwise/keys.glsl"

layout(constant_id = 2) const uint WAYS = 4;
layout(constant_id = 3) const bool WRITES_KEYS = false;

ARGUMENTS(
    Tensor src;
    Tensor dst;
    uint run_log2;
)

void main() {
    uvec4 index = unflatten(GLOBAL_THREAD, args.src.shape);
    if (index.w >= args.src.shape.w) return;
    uint run = 1 << args.run_log2, first = index.x & ~(WAYS * run - 1), length = args.src.shape.x - first;
    Address keys = advance(row_address(args.src, index.yzw), first, 8);
    Key key = Keys(advance(keys, index.x - first, 8)).v;

    // The binary searches go in step, so that their loads overlap. The last step is taken twice, to reach `run`.
    uint smaller[WAYS];
    [[unroll]] for (uint way = 0; way < WAYS; way++) smaller[way] = 0;
    for (uint left = run; left > 0; left /= 2) {
        uint step = max(left / 2, 1);
        [[unroll]] for (uint way = 0; way < WAYS; way++) {
            uint probe = way * run + smaller[way] + step - 1;
            Key other = Keys(advance(keys, min(probe, length - 1), 8)).v;
            smaller[way] += probe < length && other < key ? step : 0;
        }
    }
    index.x = first;
    [[unroll]] for (uint way = 0; way < WAYS; way++) index.x += smaller[way];
    store_key(args.dst, WRITES_KEYS, index, key);
}
