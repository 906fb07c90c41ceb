// The mean of each 3 x 3 square, with the edges repeated.
#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0, rgba8) readonly uniform image2D source;
layout(binding = 1, rgba32f) writeonly uniform image2D blurred;

void main() {
    const ivec2 at = ivec2(gl_GlobalInvocationID.xy), size = imageSize(source);
    if (any(greaterThanEqual(at, size))) return;
    vec4 sum = vec4(0);
    for (int i = 0; i < 9; i++) {
        sum += imageLoad(source, clamp(at + ivec2(i % 3, i / 3) - 1, ivec2(0), size - 1));
    }
    imageStore(blurred, at, sum / 9);
}
