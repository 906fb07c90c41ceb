// Loads and stores elements of any unquantised type as floats. `type` is a constant. I8 and I16 only ever carry raw
// bytes, so they count as unsigned.

uint element_bytes(uint type) { return type == TYPE_I8 ? 1 : type == TYPE_F32 || type == TYPE_I32 ? 4 : 2; }

// Rounds to the nearest f16, ties to even, whichever way the driver's own conversion goes.
uint half_bits(float value) {
    uint bits = floatBitsToUint(value);
    float rounded = uintBitsToFloat(bits + 0xfffu + (bits >> 13 & 1) & ~0x1fffu);
    return packHalf2x16(vec2(abs(value) >= exp2(-14.0) ? rounded : value, 0));
}

uint element_bits(uint type, float value) {
    uint bits = floatBitsToUint(value);
    switch (type) {
    case TYPE_F32: return bits;
    case TYPE_F16: return half_bits(value);
    case TYPE_BF16: return bf16_bits(value);
    default: return uint(int(value));
    }
}

float load_element(uint type, Address at) {
    switch (type) {
    case TYPE_I8: return float(uint(U8(at).v));
    case TYPE_I16: return float(uint(U16(at).v));
    case TYPE_I32: return float(I32(at).v);
    default: return load_float(type, at);
    }
}

void store_element(uint type, Address at, float value) {
    uint bits = element_bits(type, value);
    if (element_bytes(type) == 4) U32(at).v = bits;
    else if (element_bytes(type) == 2) U16(at).v = uint16_t(bits);
    else U8(at).v = uint8_t(bits);
}

// A quad is four neighbouring elements, at an address aligned to all four.
vec4 load_quad(uint type, Address at) {
    switch (type) {
    case TYPE_I8: return vec4(uvec4(U32(at).v) >> uvec4(0, 8, 16, 24) & 0xffu);
    case TYPE_I16: return vec4(U32x2(at).v.xxyy >> uvec4(0, 16, 0, 16) & 0xffffu);
    case TYPE_I32: return vec4(ivec4(U32x4(at).v));
    default: return load_float4(type, at);
    }
}

void store_quad(uint type, Address at, vec4 values) {
    uvec4 bits;
    [[unroll]] for (uint i = 0; i < 4; i++) bits[i] = element_bits(type, values[i]);
    if (element_bytes(type) == 4) U32x4(at).v = bits;
    else if (element_bytes(type) == 2) U32x2(at).v = bits.xz | bits.yw << 16;
    else U32(at).v = bits.x | bits.y << 8 | bits.z << 16 | bits.w << 24;
}
