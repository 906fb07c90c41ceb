// Valid, and hard on reflection: a gap among the bindings, two views of one buffer, padded push constants, constants
// of other types, and expressions of them.
#version 450
layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(constant_id = 2) const bool IS_DOUBLED = false;
layout(constant_id = 3) const float ADDEND = 0;
layout(constant_id = 4) const int UNSET = 7;
layout(constant_id = 5) const double WIDE = 0.5;
layout(push_constant) uniform Pushed { vec3 vectors[2]; mat3 matrix; };
layout(binding = 1) buffer Floats { float floats[]; };
layout(binding = 1) readonly buffer Vectors { vec4 quads[]; };
const uvec2 SIDES = gl_WorkGroupSize.yx;

void main() {
    if (gl_LocalInvocationIndex != 0) return;
    floats[4] = quads[0].w + vectors[1].z + matrix[2].z;
    floats[5] = (IS_DOUBLED ? 2 : 1) * ADDEND + UNSET + float(WIDE);
    floats[6] = 10 * SIDES.x + SIDES.y;
}
