// Copies words, with no bindings at all.
#version 450
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Pushed { Words from, to; uint addend; };

void main() { to.at[gl_GlobalInvocationID.x] = from.at[gl_GlobalInvocationID.x] + addend; }
