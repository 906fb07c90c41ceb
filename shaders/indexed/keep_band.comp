// TRI, DIAG and the DIAG_MASK ops: keeps the diagonals from `lowest` to `highest`, and fills the rest.
#include "lib/kernel.glsl"

#define OWN_ARGUMENTS int lowest; int highest; float filling;
#include "indexed/each.glsl"

float value_at(uvec4 index) {
    int diagonal = int(index.x - index.y);
    return diagonal >= args.lowest && diagonal <= args.highest ? source_at(index) : args.filling;
}
