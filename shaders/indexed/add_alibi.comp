// The ALIBI op of 2023: adds the column's number times the head's slope.
#include "lib/kernel.glsl"
#include "lib/alibi.glsl"

#define OWN_ARGUMENTS Alibi alibi;
#include "indexed/each.glsl"

float value_at(uvec4 index) { return source_at(index) + index.x * alibi_slope(args.alibi, index.z); }
