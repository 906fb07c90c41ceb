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

#include "lib/spell_out.glsl"

// Orders a subgroup's uses of shared memory, and leaves its other loads in flight.
void subgroup_barrier() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}
