// As shaders for Kompute are written: one workgroup for each element, and arrays sized by specialisation constants.
#version 450
layout(local_size_x = 1) in;
layout(constant_id = 0) const uint A_LENGTH = 1;
layout(constant_id = 1) const uint B_LENGTH = 1;
layout(set = 0, binding = 0) buffer A { float a[A_LENGTH]; };
layout(set = 0, binding = 1) buffer B { float b[B_LENGTH]; };
layout(set = 0, binding = 2) buffer Product { float product[]; };

void main() {
    const uint i = gl_GlobalInvocationID.x;
    product[i] = a[i % A_LENGTH] * b[i % B_LENGTH];
}
