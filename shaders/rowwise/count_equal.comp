// COUNT_EQUAL, which compares a batch's labels: one workgroup is enough.
#include "lib/kernel.glsl"

ARGUMENTS(
    Address a;
    Address b;
    Address dst;
    uint count;
)

shared uint total;

void main() {
    if (THREAD == 0) total = 0;
    barrier();
    uint equal = 0;
    for (uint i = THREAD; i < args.count; i += THREADS) {
        equal += uint(U32(advance(args.a, i, 4)).v == U32(advance(args.b, i, 4)).v);
    }
    atomicAdd(total, equal);
    barrier();
    if (THREAD < 2) U32(args.dst + 4 * THREAD).v = THREAD == 0 ? total : 0;
}
