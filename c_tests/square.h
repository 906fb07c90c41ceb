// The smallest useful graph, y = x * x + x, in memory that the caller provides.

#ifndef SQUARE_H
#define SQUARE_H

#include "check.h"
#include "ggml.h"

enum { SQUARE_BYTES = 1 << 18, SQUARE_LENGTH = 1001 };

struct square {
    struct ggml_context *ctx;
    struct ggml_tensor *x, *y;
    struct ggml_cgraph *graph;
};

// Each seed gives other values, so that an old result cannot pass.
static inline struct square square_new(void *memory, int seed) {
    CHECK(memory);
    struct square s = {.ctx = ggml_init((struct ggml_init_params){SQUARE_BYTES, memory, false})};
    s.x = ggml_new_tensor_1d(s.ctx, GGML_TYPE_F32, SQUARE_LENGTH);
    s.y = ggml_add(s.ctx, ggml_mul(s.ctx, s.x, s.x), s.x);
    s.graph = ggml_new_graph(s.ctx);
    ggml_build_forward_expand(s.graph, s.y);
    for (int i = 0; i < SQUARE_LENGTH; i++) {
        ((float *)s.x->data)[i] = (float)(seed + i);
    }
    return s;
}

static inline bool square_is_right(struct square s) {
    const float *x = s.x->data, *y = s.y->data;
    for (int i = 0; i < SQUARE_LENGTH; i++) {
        if (y[i] != x[i] * x[i] + x[i]) return false;
    }
    return true;
}

#endif
