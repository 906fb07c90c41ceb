// A C++ host of September 2023, with that ggml and its order of calls, gets what that ggml gets on the CPU.

#include <cmath>
#include <cstring>
#include <functional>

#include "check.h"
#include "ggml-vulkan.h"
#include "llama.h"

static_assert(sizeof(ggml_vk_memory) == 48 && sizeof(ggml_vk_device) == 16 + 2 * sizeof(std::string), "as in 2023");

static bool throws(const std::function<void()> &call) {
    try {
        call();
    } catch (const std::runtime_error &error) {
        return std::strlen(error.what()) > 0;
    }
    return false;
}

static void choose_device() {
    CHECK(ggml_vk_has_vulkan() && ggml_vk_current_device().name.empty());
    CHECK(!ggml_vk_init_device(0, "") && !ggml_vk_init_device(0, "abacus"));
    CHECK(throws([] { ggml_vk_init_device(99); }) && throws([] { ggml_vk_allocate(16); }));

    const std::vector<ggml_vk_device> devices = ggml_vk_available_devices(0);
    CHECK(!devices.empty() && ggml_vk_available_devices(SIZE_MAX).empty());
    CHECK(ggml_vk_init_device(devices[0]) && ggml_vk_init_device(0, devices[0].name));
    CHECK(ggml_vk_current_device().name == devices[0].name && ggml_vk_current_device().heapSize > 0);
    CHECK(ggml_vk_aligned_offset(4097) == 4096 && throws([] { ggml_vk_allocate(SIZE_MAX / 2); }));
}

// Single tokens run on the device. Prompts run on the CPU, in the same memory.
static void evaluate(ggml_kompute_context *ctx, const llama &model, const llama_step &step, int count) {
    if (count == 1) {
        ggml_vk_has_h2d_all(ctx) ? ggml_vk_h2d_tensor(ctx, step.inputs[0]) : ggml_vk_h2d_all(ctx);
        ggml_vk_graph_compute(ctx, step.graph);
        ggml_vk_d2h_tensor(ctx, step.logits);
    } else {
        ggml_vk_d2h_tensor(ctx, model.keys);
        ggml_vk_d2h_tensor(ctx, model.values);
        ggml_graph_compute_with_ctx(step.ctx, step.graph, 1);
        ggml_vk_h2d_tensor(ctx, model.keys);
        ggml_vk_h2d_tensor(ctx, model.values);
    }
}

static void generate() {
    ggml_vk_memory memory[LLAMA_ARENAS];
    std::vector<char> plain[LLAMA_ARENAS];
    void *ours[LLAMA_ARENAS], *theirs[LLAMA_ARENAS];
    for (int arena = 0; arena < LLAMA_ARENAS; arena++) {
        memory[arena] = ggml_vk_allocate(llama_arena_bytes(LLAMA_TINY, llama_arena(arena)));
        CHECK(memory[arena].primaryMemory);
        plain[arena].resize(memory[arena].size);
        ours[arena] = memory[arena].data;
        theirs[arena] = plain[arena].data();
    }
    llama model = llama_new(LLAMA_TINY, ours), reference = llama_new(LLAMA_TINY, theirs);
    ggml_kompute_context *ctx = ggml_vk_init();
    for (const ggml_vk_memory &buffer : memory) {
        ggml_vk_add_buffer(ctx, "arena", buffer);
    }
    CHECK(ggml_vk_using_vulkan());

    int past = 0;
    for (const int count : {6, 1, 1, 1, 1, 3, 1, 1, 1, 1}) {
        const llama_step step = llama_build(&model, past, count), expected = llama_build(&reference, past, count);
        evaluate(ctx, model, step, count);
        ggml_graph_compute_with_ctx(expected.ctx, expected.graph, 1);
        const double error = relative_error(step.logits->data, expected.logits->data, ggml_nelements(step.logits));
        std::printf("%d tokens after %2d: error %.2g\n", count, past, error);
        CHECK(error < LLAMA_TOLERANCE);
        ggml_free(step.ctx);
        ggml_free(expected.ctx);
        past += count;
    }

    llama_free(&model);
    llama_free(&reference);
    ggml_vk_free(ctx);
    for (ggml_vk_memory &buffer : memory) {
        ggml_vk_free_memory(buffer);
    }
    CHECK(!ggml_vk_using_vulkan());
}

using Op = ggml_tensor *(*)(ggml_context *, ggml_tensor *);

// The error of an op on scores of 3 tokens after 29, in 6 heads.
static double error_of(Op op) {
    ggml_vk_memory memory = ggml_vk_allocate(1 << 20);
    ggml_kompute_context *vk = ggml_vk_init();
    ggml_vk_add_buffer(vk, "op", memory);
    ggml_context *ctx = ggml_init({memory.size, memory.data, false});
    ggml_tensor *x = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 32, 3, 6);
    for (int i = 0; i < ggml_nelements(x); i++) {
        ggml_set_f32_1d(x, i, std::sin(i * 0.7f) * 2);
    }
    ggml_tensor *y = op(ctx, x);
    ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, y);

    ggml_vk_h2d_all(vk);
    ggml_graph_compute_with_ctx(ctx, graph, 1);
    const std::vector<float> expected(ggml_get_data_f32(y), ggml_get_data_f32(y) + ggml_nelements(y));
    ggml_vk_graph_compute(vk, graph);
    ggml_vk_d2h_tensor(vk, y);
    const double error = relative_error(y->data, expected.data(), expected.size());

    ggml_free(ctx);
    ggml_vk_free(vk);
    ggml_vk_free_memory(memory);
    return error;
}

#define OP(expression) [](ggml_context *ctx, ggml_tensor *x) { return expression; }

static void old_forms_of_ops() {
    // That ggml takes exponentials and activations from tables of f16.
    const double tolerance = 1e-6;
    CHECK(error_of(OP(ggml_scale(ctx, x, ggml_new_f32(ctx, 0.3f)))) < tolerance);
    CHECK(error_of(OP(ggml_scale(ctx, x, ggml_silu(ctx, ggml_new_f32(ctx, 3))))) < tolerance);
    CHECK(error_of(OP(ggml_alibi(ctx, x, 29, 6, 8))) < tolerance);
    CHECK(error_of(OP(ggml_soft_max(ctx, ggml_diag_mask_inf(ctx, x, 29)))) < tolerance);
    CHECK(error_of(OP(ggml_rope(ctx, x, 29, 32, 0, 2048))) < tolerance);
    CHECK(error_of(OP(ggml_rope(ctx, x, 29, 16, 0, 0))) < tolerance);
    CHECK(error_of(OP(ggml_rope_custom(ctx, x, 29, 32, 2, 0, 500, 0.25f))) < tolerance);
    CHECK(error_of(OP(ggml_gelu(ctx, ggml_relu(ctx, ggml_silu(ctx, x))))) < tolerance);
#ifdef GGUF_MAGIC
    CHECK(error_of(OP(ggml_norm(ctx, x, 0.5f))) < tolerance);
#else
    CHECK(error_of(OP(ggml_norm(ctx, ggml_scale(ctx, x, ggml_new_f32(ctx, 1e-3f))))) < tolerance);
#endif
    // We lack GLM's mode, and this interface has only the result to say so with.
    CHECK(std::isnan(error_of(OP(ggml_rope(ctx, x, 29, 16, 4, 2048)))));
}

int main() {
    choose_device();
    old_forms_of_ops();
    generate();
    ggml_vk_free(nullptr);
    CHECK(ggml_vk_free_device() && !ggml_vk_free_device() && !ggml_vk_has_device());
}
