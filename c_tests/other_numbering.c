// A ggml with today's tables, but with one more op and one more type at the start of their lists, gets right answers.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-vulkan.h"

#define NEW 1
enum { LENGTH = 4 };

static const char *renumbered_name(const char *function, int number) {
    const char *(*name_of)(int) = (const char *(*)(int))dlsym(RTLD_NEXT, function);
    return number == NEW ? "NEW" : name_of(number - (number > NEW));
}

// These take the place of ggml's own.
const char *ggml_op_name(enum ggml_op op) { return renumbered_name("ggml_op_name", op); }
const char *ggml_type_name(enum ggml_type type) { return renumbered_name("ggml_type_name", type); }

static void renumber(struct ggml_context *ctx, int step) {
    for (struct ggml_tensor *t = ggml_get_first_tensor(ctx); t; t = ggml_get_next_tensor(ctx, t)) {
        if (t->op >= NEW) t->op += step;
        if (t->type >= NEW) t->type += step;
    }
}

int main(void) {
    ggml_backend_t backend = ggml_backend_vk_init(0);
    CHECK(backend);
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *x = ggml_new_tensor_1d(ctx, GGML_TYPE_F16, LENGTH), *wide = ggml_cast(ctx, x, GGML_TYPE_F32);
    // Taken by their numbers, these would be a division and a product.
    struct ggml_tensor *y = ggml_sub(ctx, ggml_mul(ctx, wide, wide), wide), *unknown = ggml_dup(ctx, y);
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, y);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, backend);
    ggml_fp16_t inputs[LENGTH];
    for (int i = 0; i < LENGTH; i++) inputs[i] = ggml_fp32_to_fp16((float)i + 2);
    ggml_backend_tensor_set(x, inputs, 0, sizeof inputs);

    renumber(ctx, 1);
    unknown->op = NEW;
    CHECK(ggml_backend_supports_op(backend, y) && !ggml_backend_supports_op(backend, unknown));
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    renumber(ctx, -1);

    float results[LENGTH];
    ggml_backend_tensor_get(y, results, 0, sizeof results);
    CHECK(memcmp(results, (float[]){2, 6, 12, 20}, sizeof results) == 0);
    ggml_backend_buffer_free(buffer);
    ggml_backend_free(backend);
    ggml_free(ctx);
}
