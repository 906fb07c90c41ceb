// A macro chooses what is wrong with it.
#version 450
layout(local_size_x = 1) in;
#if defined(other_set)
layout(set = 1, binding = 0) buffer Data { float value; };
#elif defined(uniform_buffer)
layout(binding = 0) uniform Data { float value; };
#elif defined(array_of_buffers)
layout(binding = 0) buffer Data { float value; } several[2];
#elif defined(too_much_pushed)
layout(push_constant) uniform Pushed { float values[100000]; };
#endif

void main() {}
