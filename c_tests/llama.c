#include "llama.h"

#include <math.h>
#include <string.h>

const struct llama_shape LLAMA_TINY = {
    .vocabulary = 320, .width = 256, .hidden = 768, .heads = 4, .kv_heads = 2, .layers = 6, .context = 64};

static const size_t MIB = 1 << 20;

static int head_width(struct llama_shape shape) { return shape.width / shape.heads; }
static int kv_width(struct llama_shape shape) { return head_width(shape) * shape.kv_heads; }

size_t llama_arena_bytes(struct llama_shape shape, enum llama_arena arena) {
    const size_t layer_rows = 2 * shape.width + 2 * kv_width(shape) + 3 * shape.hidden;
    const size_t weights = (layer_rows * shape.layers + 2 * shape.vocabulary) * shape.width;
    switch (arena) {
    case LLAMA_WEIGHTS: return weights / 32 * 18 + 2 * MIB;
    case LLAMA_CACHE: return 2 * sizeof(ggml_fp16_t) * kv_width(shape) * shape.context * shape.layers + MIB;
    default: return 8 * MIB;
    }
}

static struct ggml_context *context_in(const struct llama *model, enum llama_arena arena) {
    return ggml_init((struct ggml_init_params){llama_arena_bytes(model->shape, arena), model->arenas[arena], false});
}

static uint64_t next_random(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}

// Its products have about the size of their inputs.
static struct ggml_tensor *random_matrix(struct ggml_context *ctx, int columns, int rows, uint64_t *random) {
    struct ggml_tensor *matrix = ggml_new_tensor_2d(ctx, GGML_TYPE_Q4_0, columns, rows);
    const float scale = 0.2f / sqrtf((float)columns);
    const ggml_fp16_t scales[2] = {ggml_fp32_to_fp16(scale), ggml_fp32_to_fp16(-1.25f * scale)};
    char *const end = (char *)matrix->data + ggml_nbytes(matrix);
    for (char *block = matrix->data; block < end; block += 18) {
        const uint64_t codes[2] = {next_random(random), next_random(random)};
        memcpy(block, &scales[next_random(random) & 1], 2);
        memcpy(block + 2, codes, 16);
    }
    return matrix;
}

static struct ggml_tensor *random_gains(struct ggml_context *ctx, int width, uint64_t *random) {
    struct ggml_tensor *gains = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, width);
    for (int i = 0; i < width; i++) {
        ((float *)gains->data)[i] = 0.5f + (float)(next_random(random) % 1024) / 1024;
    }
    return gains;
}

struct llama llama_new(struct llama_shape shape, void *const arenas[LLAMA_ARENAS]) {
    struct llama model = {.shape = shape, .epsilon = 1e-5f};
    memcpy(model.arenas, arenas, sizeof model.arenas);
    uint64_t random = 2023;
    struct ggml_context *ctx = model.weights = context_in(&model, LLAMA_WEIGHTS);
    model.embeddings = random_matrix(ctx, shape.width, shape.vocabulary, &random);
    model.norm = random_gains(ctx, shape.width, &random);
    model.head = random_matrix(ctx, shape.width, shape.vocabulary, &random);
    for (struct llama_layer *layer = model.layers; layer < model.layers + shape.layers; layer++) {
        layer->attention_norm = random_gains(ctx, shape.width, &random);
        layer->query = random_matrix(ctx, shape.width, shape.width, &random);
        layer->key = random_matrix(ctx, shape.width, kv_width(shape), &random);
        layer->value = random_matrix(ctx, shape.width, kv_width(shape), &random);
        layer->output = random_matrix(ctx, shape.width, shape.width, &random);
        layer->hidden_norm = random_gains(ctx, shape.width, &random);
        layer->gate = random_matrix(ctx, shape.width, shape.hidden, &random);
        layer->up = random_matrix(ctx, shape.width, shape.hidden, &random);
        layer->down = random_matrix(ctx, shape.hidden, shape.width, &random);
    }

    model.cache = context_in(&model, LLAMA_CACHE);
    const int64_t cached = (int64_t)kv_width(shape) * shape.context * shape.layers;
    model.keys = ggml_set_zero(ggml_new_tensor_1d(model.cache, GGML_TYPE_F16, cached));
    model.values = ggml_set_zero(ggml_new_tensor_1d(model.cache, GGML_TYPE_F16, cached));
    return model;
}

void llama_free(struct llama *model) {
    ggml_free(model->weights);
    ggml_free(model->cache);
}

struct builder {
    const struct llama *model;
    struct llama_step step;
    int past, count;
    // What every layer's attention takes: a scale in 2023, and positions and a mask today.
    struct ggml_tensor *scale, *positions, *mask;
};

static struct ggml_tensor *add_input(struct builder *b, enum ggml_type type, int columns, int rows) {
    return b->step.inputs[b->step.input_count++] = ggml_new_tensor_2d(b->step.ctx, type, columns, rows);
}

// Where a layer's part of the keys or the values starts.
static size_t cache_offset(struct llama_shape shape, int layer) {
    return sizeof(ggml_fp16_t) * kv_width(shape) * shape.context * layer;
}

#ifdef GGML_MAX_NODES

static void use_scratch(struct builder *b, enum llama_arena arena) {
    const struct ggml_scratch scratch = {0, llama_arena_bytes(b->model->shape, arena), b->model->arenas[arena]};
    ggml_set_scratch(b->step.ctx, arena == LLAMA_GRAPH ? (struct ggml_scratch){0} : scratch);
}

// The scale is no input: hosts never uploaded it.
static void prepare_attention(struct builder *b) {
    b->scale = ggml_new_f32(b->step.ctx, 1 / sqrtf((float)head_width(b->model->shape)));
}

static struct ggml_tensor *attend(struct builder *b, int layer, struct ggml_tensor *q, struct ggml_tensor *k,
                                  struct ggml_tensor *v) {
    struct ggml_context *ctx = b->step.ctx;
    const struct llama_shape shape = b->model->shape;
    const int head = head_width(shape), width = kv_width(shape), length = b->past + b->count;
    const size_t half = sizeof(ggml_fp16_t), start = cache_offset(shape, layer), value_row = half * shape.context;
    q = ggml_rope_inplace(ctx, q, b->past, head, 0, 0);
    k = ggml_rope_inplace(ctx, k, b->past, head, 0, 0);

    // Values are cached transposed.
    struct ggml_tensor *keys = b->model->keys, *values = b->model->values;
    struct ggml_tensor *new_keys = ggml_view_1d(ctx, keys, b->count * width, start + half * width * b->past);
    struct ggml_tensor *new_values = ggml_view_2d(ctx, values, b->count, width, value_row, start + half * b->past);
    ggml_build_forward_expand(b->step.graph, ggml_cpy(ctx, k, new_keys));
    ggml_build_forward_expand(b->step.graph, ggml_cpy(ctx, ggml_transpose(ctx, v), new_values));
    keys = ggml_view_3d(ctx, keys, head, length, shape.kv_heads, half * width, half * head, start);
    values = ggml_view_3d(ctx, values, length, head, shape.kv_heads, value_row, value_row * head, start);

    struct ggml_tensor *scores = ggml_mul_mat(ctx, keys, ggml_permute(ctx, q, 0, 2, 1, 3));
    scores = ggml_diag_mask_inf_inplace(ctx, ggml_scale_inplace(ctx, scores, b->scale), b->past);
    struct ggml_tensor *heads = ggml_mul_mat(ctx, values, ggml_soft_max_inplace(ctx, scores));
    struct ggml_tensor *joined = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, shape.width, b->count);
    return ggml_cpy(ctx, ggml_permute(ctx, heads, 0, 2, 1, 3), joined);
}

#else

static void use_scratch(struct builder *b, enum llama_arena arena) {
    (void)b;
    (void)arena;
}

static void prepare_attention(struct builder *b) {
    const int context = b->model->shape.context;
    b->positions = add_input(b, GGML_TYPE_I32, b->count, 1);
    b->mask = add_input(b, GGML_TYPE_F16, context, b->count);
    for (int token = 0; token < b->count; token++) {
        ((int32_t *)b->positions->data)[token] = b->past + token;
        for (int key = 0; key < context; key++) {
            const float bias = key <= b->past + token ? 0 : -INFINITY;
            ((ggml_fp16_t *)b->mask->data)[token * context + key] = ggml_fp32_to_fp16(bias);
        }
    }
}

// Writes the new rows to a layer's part of the cache, and returns all of that by head.
static struct ggml_tensor *cached(struct builder *b, int layer, struct ggml_tensor *cache, struct ggml_tensor *rows) {
    struct ggml_context *ctx = b->step.ctx;
    const struct llama_shape shape = b->model->shape;
    const int width = kv_width(shape);
    cache = ggml_view_2d(ctx, cache, width, shape.context, sizeof(ggml_fp16_t) * width, cache_offset(shape, layer));
    cache = ggml_set_rows(ctx, cache, ggml_reshape_2d(ctx, rows, width, b->count), b->positions);
    return ggml_permute(ctx, ggml_reshape_3d(ctx, cache, head_width(shape), shape.kv_heads, shape.context), 0, 2, 1, 3);
}

static struct ggml_tensor *attend(struct builder *b, int layer, struct ggml_tensor *q, struct ggml_tensor *k,
                                  struct ggml_tensor *v) {
    struct ggml_context *ctx = b->step.ctx;
    const int head = head_width(b->model->shape);
    q = ggml_permute(ctx, ggml_rope(ctx, q, b->positions, head, 0), 0, 2, 1, 3);
    k = cached(b, layer, b->model->keys, ggml_rope(ctx, k, b->positions, head, 0));
    v = cached(b, layer, b->model->values, v);
    struct ggml_tensor *heads = ggml_flash_attn_ext(ctx, q, k, v, b->mask, 1 / sqrtf((float)head), 0, 0);
    return ggml_reshape_2d(ctx, heads, b->model->shape.width, b->count);
}

#endif

static struct ggml_tensor *normalise(struct builder *b, struct ggml_tensor *x, struct ggml_tensor *gains) {
    return ggml_mul(b->step.ctx, ggml_rms_norm(b->step.ctx, x, b->model->epsilon), gains);
}

static struct ggml_tensor *build_layer(struct builder *b, int index, struct ggml_tensor *x) {
    struct ggml_context *ctx = b->step.ctx;
    const struct llama_shape shape = b->model->shape;
    const struct llama_layer *layer = &b->model->layers[index];

    use_scratch(b, LLAMA_SCRATCH_0);
    struct ggml_tensor *normal = normalise(b, x, layer->attention_norm);
    struct ggml_tensor *k = ggml_mul_mat(ctx, layer->key, normal);
    struct ggml_tensor *q = ggml_mul_mat(ctx, layer->query, normal);
    k = ggml_reshape_3d(ctx, k, head_width(shape), shape.kv_heads, b->count);
    q = ggml_reshape_3d(ctx, q, head_width(shape), shape.heads, b->count);
    struct ggml_tensor *attended = attend(b, index, q, k, ggml_mul_mat(ctx, layer->value, normal));
    attended = ggml_mul_mat(ctx, layer->output, attended);

    use_scratch(b, LLAMA_SCRATCH_1);
    x = ggml_add(ctx, attended, x);
    normal = normalise(b, x, layer->hidden_norm);
    struct ggml_tensor *up = ggml_mul_mat(ctx, layer->up, normal);
    struct ggml_tensor *gate = ggml_silu(ctx, ggml_mul_mat(ctx, layer->gate, normal));
    return ggml_add(ctx, ggml_mul_mat(ctx, layer->down, ggml_mul(ctx, gate, up)), x);
}

struct llama_step llama_build(const struct llama *model, int past, int count) {
    struct ggml_context *ctx = context_in(model, LLAMA_GRAPH);
    struct builder b = {.model = model, .step = {.ctx = ctx, .graph = ggml_new_graph(ctx)}, past, count};
    struct ggml_tensor *tokens = add_input(&b, GGML_TYPE_I32, count, 1);
    for (int i = 0; i < count; i++) {
        ((int32_t *)tokens->data)[i] = (past + i + 1) * 7919 % model->shape.vocabulary;
    }
    prepare_attention(&b);

    struct ggml_tensor *x = ggml_get_rows(ctx, model->embeddings, tokens);
    for (int layer = 0; layer < model->shape.layers; layer++) {
        x = build_layer(&b, layer, x);
    }
    use_scratch(&b, LLAMA_SCRATCH_0);
    b.step.logits = ggml_mul_mat(ctx, model->head, normalise(&b, x, model->norm));
    use_scratch(&b, LLAMA_GRAPH);
    ggml_build_forward_expand(b.step.graph, b.step.logits);
    return b.step;
}
