// Cooperative f16 matrices with f32 sums, in the device's own shape: M x K times K x N. Nothing is known of where their
// elements lie, so they come from shared memory and go back to it. The shader declares the three constants first.
#extension GL_KHR_cooperative_matrix : require
#include "lib/halves.glsl"

#define Left coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// A CPU's driver takes long to compile each use of a matrix. This hides a loop's end, so that it cannot be unrolled.
uint hidden(uint end) { return in_register(end); }

// Calls `function` with each number below `count`, at most 16. A long loop is not always unrolled in time, and then the
// matrices that it indexes end up in memory.
#define SPELL_OUT(function, count) \
    SPELL_FOUR(function, count, 0) SPELL_FOUR(function, count, 4) \
    SPELL_FOUR(function, count, 8) SPELL_FOUR(function, count, 12)
#define SPELL_FOUR(function, count, first) \
    if (first < count) function(first); \
    if (first + 1 < count) function(first + 1); \
    if (first + 2 < count) function(first + 2); \
    if (first + 3 < count) function(first + 3);

// Orders a subgroup's uses of shared memory, and leaves its other loads in flight.
void subgroup_barrier() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}
