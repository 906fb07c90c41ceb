// ARANGE.
#include "lib/kernel.glsl"

#define NO_SOURCE
#define OWN_ARGUMENTS float start; float step;
#include "indexed/each.glsl"

float value_at(uvec4 index) { return args.start + args.step * index.x; }
