// SLEEP.
#extension GL_EXT_shader_realtime_clock : require
#include "lib/kernel.glsl"

ARGUMENTS(
    // Untouched, but whatever uses it waits.
    Address tensor;
    uint ticks;
)

void main() {
    uint start = clockRealtime2x32EXT().x;
    while (clockRealtime2x32EXT().x - start < args.ticks) {}
}
