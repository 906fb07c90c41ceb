// A llama-shaped model with random Q4_0 weights, whose graph is built as hosts of the ggml in use build theirs.

#ifndef LLAMA_H
#define LLAMA_H

#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { LLAMA_MAX_LAYERS = 32, LLAMA_MAX_INPUTS = 4 };

struct llama_shape {
    int vocabulary, width, hidden, heads, kv_heads, layers, context;
};

// The relative error that two right answers can differ by: both sides round activations to eight bits.
static const double LLAMA_TOLERANCE = 5e-3;

// Small, but with grouped queries, rows long enough for the fast kernels, and enough layers to run in pieces.
extern const struct llama_shape LLAMA_TINY;

// The memory that a model runs in. Only ggml of 2023 has scratch areas.
enum llama_arena { LLAMA_WEIGHTS, LLAMA_CACHE, LLAMA_GRAPH, LLAMA_SCRATCH_0, LLAMA_SCRATCH_1, LLAMA_ARENAS };

struct llama_layer {
    struct ggml_tensor *attention_norm, *query, *key, *value, *output, *hidden_norm, *gate, *up, *down;
};

struct llama {
    struct llama_shape shape;
    float epsilon;
    void *arenas[LLAMA_ARENAS];
    struct ggml_context *weights, *cache;
    struct ggml_tensor *embeddings, *norm, *head, *keys, *values;
    struct llama_layer layers[LLAMA_MAX_LAYERS];
};

// One evaluation. The caller frees ctx before building the next.
struct llama_step {
    struct ggml_context *ctx;
    struct ggml_cgraph *graph;
    struct ggml_tensor *inputs[LLAMA_MAX_INPUTS];
    int input_count;
    struct ggml_tensor *logits;
};

size_t llama_arena_bytes(struct llama_shape shape, enum llama_arena arena);
// Every model of one shape gets the same weights.
struct llama llama_new(struct llama_shape shape, void *const arenas[LLAMA_ARENAS]);
void llama_free(struct llama *model);
// Evaluates up to 16 made-up tokens, from position `past` on.
struct llama_step llama_build(const struct llama *model, int past, int count);

#ifdef __cplusplus
}
#endif

#endif
