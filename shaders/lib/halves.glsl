// Words that hold two f16 values, as matrix units take them.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

uint to_halves(vec2 values) { return packFloat2x16(f16vec2(values)); }

uvec4 to_halves(vec4 low, vec4 high) {
    return uvec4(to_halves(low.xy), to_halves(low.zw), to_halves(high.xy), to_halves(high.zw));
}

// These two are of f16 or bf16, as the constant `type` says.
uint narrow_two(uint type, vec2 values) { return type == TYPE_F16 ? to_halves(values) : bf16_bits(values); }

vec2 widen_two(uint type, uint word) { return widen_four(type, uvec2(word)).xy; }

// The first halves of two words, and their second halves.
uvec2 transpose_halves(uint a, uint b) { return uvec2(bitfieldInsert(a, b, 16, 16), a >> 16 | b & 0xffff0000u); }
