// What every shader starts with: extensions, launch shape, arguments and access to memory by address.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

// A shader's own specialisation constants start at 2.
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 32;
const uint THREADS = gl_WorkGroupSize.x;
const uint SUBGROUPS = (THREADS + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE;

#define Address uint64_t
#define INFINITY uintBitsToFloat(0x7f800000u)

// Strides are in bytes, and zero along a dimension with one element.
struct Tensor {
    Address at;
    uvec4 shape;
    uvec4 stride;
};

#define HEADER uint first_group; Address alarm;

// Declares the fields of `args`.
#if INDIRECT_ARGUMENTS
// They are copied whole, because Mesa 22 reads any single component of a vector behind an address as its first.
#define ARGUMENTS(fields) \
    struct Arguments { fields }; \
    layout(buffer_reference, scalar, buffer_reference_align = 16) readonly restrict buffer Stored { Arguments v; }; \
    layout(push_constant) uniform Launch { HEADER Stored arguments; } launch; \
    Arguments args = launch.arguments.v;
#else
#define ARGUMENTS(fields) \
    layout(push_constant, scalar) uniform Launch { HEADER fields } launch;
#define args launch
#endif

#define GROUP (launch.first_group + gl_WorkGroupID.x)
#define THREAD gl_LocalInvocationID.x
#define GLOBAL_THREAD (GROUP * THREADS + THREAD)

#define POINTER(Name, type, alignment) \
    layout(buffer_reference, scalar, buffer_reference_align = alignment) buffer Name { type v; }
POINTER(U8, uint8_t, 1);
POINTER(U16, uint16_t, 2);
POINTER(U32, uint, 4);
POINTER(I32, int, 4);
POINTER(F16, float16_t, 2);
POINTER(F32, float, 4);
POINTER(F16x2, f16vec2, 4);
POINTER(F16x4, f16vec4, 8);
POINTER(F32x2, vec2, 8);
POINTER(F32x4, vec4, 16);
POINTER(U32x2, uvec2, 8);
POINTER(U32x4, uvec4, 16);

// Hides a constant from the compiler, which then keeps it in a register. Seeing masks, some compilers spread them
// through the arithmetic, and take three instructions where one would do. Adding a zero hides more than a bitwise
// operation, which they would merge with its neighbours.
uint in_register(uint constant) { return constant + gl_WorkGroupID.z; }

uint ceil_div(uint a, uint b) { return (a + b - 1) / b; }

uint largest_of(uvec4 words) { return max(max(words.x, words.y), max(words.z, words.w)); }

Address advance(Address at, uint count, uint stride) { return at + Address(count) * stride; }

Address advance(Address at, uvec3 index, uvec3 stride) {
    return advance(advance(advance(at, index.x, stride.x), index.y, stride.y), index.z, stride.z);
}

Address row_address(Tensor tensor, uvec3 row) { return advance(tensor.at, row, tensor.stride.yzw); }

Address element_address(Tensor tensor, uvec4 index) {
    return advance(row_address(tensor, index.yzw), index.x, tensor.stride.x);
}

// The coordinates of the nth item, innermost first.
uvec3 unflatten(uint n, uvec3 shape) { return uvec3(n % shape.x, n / shape.x % shape.y, n / shape.x / shape.y); }

uvec4 unflatten(uint n, uvec4 shape) { return uvec4(n % shape.x, unflatten(n / shape.x, shape.yzw)); }

// `type` is TYPE_F32, TYPE_F16 or TYPE_BF16, and a constant, so that one branch remains.
uint float_bytes(uint type) { return type == TYPE_F32 ? 4 : 2; }

float load_float(uint type, Address at) {
    if (type == TYPE_F32) return F32(at).v;
    if (type == TYPE_F16) return float(F16(at).v);
    return uintBitsToFloat(uint(U16(at).v) << 16);
}

// Four values of a 16-bit type.
vec4 widen_four(uint type, uvec2 bits) {
    if (type == TYPE_F16) return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
    return uintBitsToFloat(uvec4(bits.x << 16, bits.x & 0xffff0000u, bits.y << 16, bits.y & 0xffff0000u));
}

// Needs an address aligned to all four.
vec4 load_float4(uint type, Address at) { return type == TYPE_F32 ? F32x4(at).v : widen_four(type, U32x2(at).v); }

// Rounded to the nearest, or to the even of two.
uint bf16_bits(float value) {
    uint bits = floatBitsToUint(value);
    return isnan(value) ? bits >> 16 | 0x40u : bits + 0x7fffu + (bits >> 16 & 1) >> 16;
}

uint bf16_bits(vec2 values) { return bf16_bits(values.x) | bf16_bits(values.y) << 16; }

void store_float(uint type, Address at, float value) {
    if (type == TYPE_F32) {
        F32(at).v = value;
    } else if (type == TYPE_F16) {
        F16(at).v = float16_t(value);
    } else {
        U16(at).v = uint16_t(bf16_bits(value));
    }
}

// These two are of a 16-bit type, at an address aligned to all their values.
void store_narrow2(uint type, Address at, vec2 values) {
    if (type == TYPE_F16) F16x2(at).v = f16vec2(values);
    else U32(at).v = bf16_bits(values);
}

void store_narrow4(uint type, Address at, vec4 values) {
    if (type == TYPE_F16) F16x4(at).v = f16vec4(values);
    else U32x2(at).v = uvec2(bf16_bits(values.xy), bf16_bits(values.zw));
}
