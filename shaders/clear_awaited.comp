// Marks memory that is to be handed over as yet to come. An invocation takes four pieces of 16 bytes.
#include "lib/kernel.glsl"

ARGUMENTS(
    Address awaited;
    uint pieces;
)

#include "lib/handover.glsl"

void main() {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint piece = (4 * GROUP + i) * THREADS + THREAD;
        if (piece < args.pieces) U32x4(advance(args.awaited, piece, 16)).v = uvec4(NOT_YET);
    }
}
