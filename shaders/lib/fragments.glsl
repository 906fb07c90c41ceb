// Products of 16 x 16 by 16 x 8 f16 matrices that live in the registers of a *warp* of 32 invocations.
//
// A warp is eight *quads* of four *seats*. In pairs of halves, the invocation at (quad q, seat s) holds:
//   left   .x: row q, columns 2s and 2s + 1    .y: the same of row q + 8    .z, .w: both again, 8 columns on
//   right  .x: column q, rows 2s and 2s + 1    .y: the same, 8 rows on
//   sums   .xy: row q, columns 2s and 2s + 1   .zw: the same of row q + 8
// Vulkan leaves this layout open, so the engine tries it (fragments_probe.comp) before any kernel relies on it.
// With EMULATED, plain arithmetic stands in; then the whole workgroup must make each call together.
// With BFLOAT, the matrices hold bf16.
#include "lib/halves.glsl"

#ifndef BFLOAT
#define BFLOAT 0
#endif
const uint FACTOR_TYPE = BFLOAT == 1 ? TYPE_BF16 : TYPE_F16;

const uint WARP_SIZE = 32, WARPS = THREADS / WARP_SIZE;
#define LANE (THREAD % WARP_SIZE)
#define QUAD (LANE / 4)
#define SEAT (THREAD % 4)

#if !EMULATED
#extension GL_KHR_cooperative_matrix : require

#define WARP gl_SubgroupID
#define UNROLLED [[unroll]]

#if BFLOAT
#extension GL_EXT_bfloat16 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require
#define Factor bfloat16_t
#define Sums vec4
#define FACTORS(word) uintBitsToBFloat16EXT(unpackUint2x16(word))
#else
#define Factor float16_t
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>
#define FACTORS(word) unpackFloat2x16(word)
#endif

#define PUT_WORD(matrix, n, word) matrix[2 * n] = FACTORS(word).x, matrix[2 * n + 1] = FACTORS(word).y

// Without loops, which would count against the unrolling of the caller's.
Sums multiply_add(uvec4 left, uvec2 right, Sums sums) {
    coopmat<Factor, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> a;
    coopmat<Factor, gl_ScopeSubgroup, 16, (8 + 8 * BFLOAT), gl_MatrixUseB> b;
    PUT_WORD(a, 0, left.x), PUT_WORD(a, 1, left.z), PUT_WORD(a, 2, left.y), PUT_WORD(a, 3, left.w);
    PUT_WORD(b, 0, right.x), PUT_WORD(b, 1, right.y);
#if BFLOAT
    // These are offered 16 columns wide only. The compiler drops the product of the eight that go unread.
    PUT_WORD(b, 2, right.x), PUT_WORD(b, 3, right.y);
    coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator> c;
    c[0] = c[2] = sums.x, c[1] = c[3] = sums.y, c[4] = c[6] = sums.z, c[5] = c[7] = sums.w;
    c = coopMatMulAdd(a, b, c);
    return vec4(c[0], c[1], c[4], c[5]);
#else
    return coopMatMulAdd(a, b, sums);
#endif
}

uint warp_or(uint bits) { return subgroupOr(bits); }

uint warp_shuffle(uint word, uint lane) { return subgroupShuffle(word, lane); }

// Whether a branch around products may be taken.
bool warp_agrees(bool condition) { return condition; }

#else

#define WARP (THREAD / WARP_SIZE)
#define UNROLLED [[dont_unroll]]
#define Sums vec4

shared uvec4 emulated_left[THREADS];
shared uvec2 emulated_right[THREADS];

Sums multiply_add(uvec4 left, uvec2 right, Sums sums) {
    barrier();
    emulated_left[THREAD] = left;
    emulated_right[THREAD] = right;
    barrier();
    for (uint seat = 0; seat < 4; seat++) {
        uvec4 rows = emulated_left[THREAD - SEAT + seat];
        for (uint i = 0; i < 4; i++) {
            uvec2 column = emulated_right[THREAD - LANE + 4 * (2 * SEAT + i % 2) + seat];
            sums[i] += dot(widen_two(FACTOR_TYPE, rows[i / 2]), widen_two(FACTOR_TYPE, column.x));
            sums[i] += dot(widen_two(FACTOR_TYPE, rows[i / 2 + 2]), widen_two(FACTOR_TYPE, column.y));
        }
    }
    return sums;
}

uint warp_or(uint bits) {
    barrier();
    emulated_right[THREAD].x = bits;
    barrier();
    for (uint lane = 0; lane < WARP_SIZE; lane++) bits |= emulated_right[THREAD - LANE + lane].x;
    return bits;
}

uint warp_shuffle(uint word, uint lane) {
    barrier();
    emulated_right[THREAD].x = word;
    barrier();
    return emulated_right[THREAD - LANE + lane].x;
}

bool warp_agrees(bool condition) { return false; }

#endif

#define SUMS_VALUES(sums) vec4(sums[0], sums[1], sums[2], sums[3])
