// llama.cpp chooses each weight's device by asking about a made-up node that reads it, with parameters and shapes that
// no real graph has. If one is declined, the weight stays on the CPU, and every layer that reads it splits the graph.

#include "check.h"
#include "ggml-vulkan.h"

enum { TOKENS = 512, SEQUENCES = 3 };

static struct ggml_context *ctx;

static struct ggml_tensor *tensor(enum ggml_type type, int64_t a, int64_t b, int64_t c, int64_t d) {
    return ggml_new_tensor_4d(ctx, type, a, b, c, d);
}

static struct ggml_tensor *floats(int64_t a, int64_t b, int64_t c) { return tensor(GGML_TYPE_F32, a, b, c, 1); }
static struct ggml_tensor *numbers(int64_t a, int64_t b) { return tensor(GGML_TYPE_I32, a, b, 1, 1); }

static bool is_taken(struct ggml_tensor *node) {
    return ggml_backend_dev_supports_op(ggml_backend_reg_dev_get(ggml_backend_vk_reg(), 0), node);
}

// It turns no dimensions at all.
static struct ggml_tensor *rope(struct ggml_tensor *divisors) {
    return ggml_rope_ext(ctx, floats(128, 32, TOKENS), numbers(TOKENS, 1), divisors, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}

static struct ggml_tensor *mamba(struct ggml_tensor *rates, int64_t columns, int64_t head_rows) {
    const int64_t heads = rates->ne[1];
    struct ggml_tensor *states = tensor(GGML_TYPE_F32, columns, head_rows, heads, SEQUENCES);
    struct ggml_tensor *values = tensor(GGML_TYPE_F32, head_rows, heads, TOKENS, SEQUENCES);
    struct ggml_tensor *keys = tensor(GGML_TYPE_F32, columns, 1, TOKENS, SEQUENCES);
    struct ggml_tensor *steps = floats(heads, TOKENS, SEQUENCES);
    return ggml_ssm_scan(ctx, states, values, steps, rates, keys, keys, numbers(SEQUENCES, 1), 1);
}

// Its sizes have nothing to do with the weight's.
static struct ggml_tensor *rwkv6(struct ggml_tensor *bonus) {
    struct ggml_tensor *stream = floats(123, 123, 123);
    return ggml_rwkv_wkv6(ctx, stream, stream, stream, bonus, stream, tensor(GGML_TYPE_F32, 123, 123, 123, 123));
}

static struct ggml_tensor *unfold(struct ggml_tensor *filters) {
    return ggml_im2col(ctx, filters, floats(512, filters->ne[1], 1), 1, 0, 0, 0, 1, 0, false, GGML_TYPE_F16);
}

int main(void) {
    // Without a back end to free, the device would stay open, and some of a driver's memory would look lost.
    ggml_backend_t backend = ggml_backend_vk_init(0);
    ctx = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *row = floats(4096, 1, 1), *routed = floats(4096, 8, TOKENS), *routing = numbers(8, TOKENS);
    struct ggml_tensor *matrix = tensor(GGML_TYPE_Q6_K, 4096, 262144, 1, 1);

    CHECK(is_taken(ggml_add(ctx, row, row)) && is_taken(ggml_mul(ctx, row, row)) && is_taken(ggml_div(ctx, row, row)));
    CHECK(is_taken(ggml_scale(ctx, row, 1)));
    CHECK(is_taken(ggml_get_rows(ctx, matrix, numbers(TOKENS, 1))));
    CHECK(is_taken(ggml_set_rows(ctx, floats(1, 4096, 1), floats(1, 4096, 1), tensor(GGML_TYPE_I64, 4096, 1, 1, 1))));
    CHECK(is_taken(ggml_mul_mat(ctx, matrix, floats(4096, TOKENS, 1))));
    CHECK(is_taken(ggml_mul_mat_id(ctx, tensor(GGML_TYPE_MXFP4, 4096, 768, 512, 1), routed, routing)));
    CHECK(is_taken(ggml_add_id(ctx, routed, floats(4096, 512, 1), routing)));
    CHECK(is_taken(rope(floats(64, 1, 1))));
    CHECK(is_taken(ggml_ssm_conv(ctx, floats(3 + TOKENS, 5120, SEQUENCES), floats(4, 5120, 1))));
    CHECK(is_taken(mamba(floats(16, 5120, 1), 16, 1)) && is_taken(mamba(floats(1, 80, 1), 128, 64)));
    CHECK(is_taken(rwkv6(floats(64, 32, 1))));
    CHECK(is_taken(unfold(tensor(GGML_TYPE_F16, 7, 512, 768, 1))) && is_taken(unfold(floats(7, 1, 768))));
    ggml_free(ctx);
    ggml_backend_free(backend);
}
