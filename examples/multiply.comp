#version 450
layout(local_size_x = 64) in;
layout(constant_id = 0) const uint LENGTH = 1;
layout(push_constant) uniform Pushed { float scale; };
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer Product { float product[]; };

void main() {
    const uint i = gl_GlobalInvocationID.x;
    if (i < LENGTH) product[i] = scale * a[i] * b[i];
}
