// Times tokens of a 7B-shaped Q4_0 model through the interface of 2023, called as its hosts call it: the graph is
// built anew for each token. bench/c_api builds and runs this.

#include <chrono>
#include <cmath>
#include <cstdio>

#include "ggml-vulkan.h"
#include "llama.h"

static const llama_shape LLAMA_7B = {32000, 4096, 11008, 32, 32, 32, 512};
static const int TOKENS = 128, ROUNDS = 5;

static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Generates from an empty cache, as llama-bench's tg128 does. Returns whether every token had a result.
static bool generate(ggml_kompute_context *ctx, const llama &model, const char *label) {
    double building = 0, computing = 0;
    const double start = now();
    for (int past = 0; past < TOKENS; past++) {
        const double before = now();
        const llama_step step = llama_build(&model, past, 1);
        const double built = now();
        ggml_vk_has_h2d_all(ctx) ? ggml_vk_h2d_tensor(ctx, step.inputs[0]) : ggml_vk_h2d_all(ctx);
        ggml_vk_graph_compute(ctx, step.graph);
        ggml_vk_d2h_tensor(ctx, step.logits);
        building += built - before;
        computing += now() - built;
        if (!std::isfinite(ggml_get_f32_1d(step.logits, 0))) return false;
        ggml_free(step.ctx);
    }
    std::printf("%-8s %8.1f tokens/s   a token: %.3f ms in ggml, %.3f ms in ggml-vk\n", label,
                TOKENS / (now() - start), building * 1e3 / TOKENS, computing * 1e3 / TOKENS);
    return true;
}

static bool run(llama_shape shape) {
    ggml_vk_memory memory[LLAMA_ARENAS];
    void *arenas[LLAMA_ARENAS];
    ggml_kompute_context *ctx = ggml_vk_init();
    for (int arena = 0; arena < LLAMA_ARENAS; arena++) {
        memory[arena] = ggml_vk_allocate(llama_arena_bytes(shape, llama_arena(arena)));
        ggml_vk_add_buffer(ctx, "arena", memory[arena]);
        arenas[arena] = memory[arena].data;
    }
    llama model = llama_new(shape, arenas);

    // Each round has another epsilon, so that no graph comes twice and no plan is replayed, as in a real conversation.
    bool succeeded = generate(ctx, model, "warm-up");
    for (int round = 0; succeeded && round < ROUNDS; round++) {
        model.epsilon *= 1.01f;
        succeeded = generate(ctx, model, "tg128");
    }

    llama_free(&model);
    ggml_vk_free(ctx);
    for (ggml_vk_memory &buffer : memory) {
        ggml_vk_free_memory(buffer);
    }
    return succeeded;
}

int main(int argc, char **argv) {
    llama_shape shape = LLAMA_7B;
    // With narrow rows and as many nodes, what is left is the time that the CPU takes.
    if (argc == 3 && std::string(argv[2]) == "--narrow") {
        shape = {256, 256, 256, 2, 2, shape.layers, shape.context};
    } else if (argc > 2) {
        std::fprintf(stderr, "usage: %s [DEVICE [--narrow]]\n", argv[0]);
        return 2;
    }
    if (!ggml_vk_init_device(0, argc > 1 ? argv[1] : "gpu")) return 1;
    std::printf("%s\n", ggml_vk_current_device().name.c_str());
    try {
        const bool succeeded = run(shape);
        ggml_vk_free_device();
        return succeeded ? 0 : 1;
    } catch (const std::runtime_error &) {
        return 1; // The library has said why.
    }
}
