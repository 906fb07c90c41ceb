// The position of the largest value, by one workgroup.
#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Values { float values[]; };
layout(binding = 1) writeonly buffer Result { uint result; };
shared uint best[gl_WorkGroupSize.x];

void main() {
    const uint thread = gl_LocalInvocationID.x;
    uint own = 0;
    for (uint i = thread; i < values.length(); i += gl_WorkGroupSize.x) {
        if (values[i] > values[own]) own = i;
    }
    best[thread] = own;
    barrier();
    if (thread != 0) return;
    for (uint other = 1; other < gl_WorkGroupSize.x; other++) {
        if (values[best[other]] > values[own]) own = best[other];
    }
    result = own;
}
