// A C program on today's ggml runs a model on the device, and gets what that ggml's CPU back end gets.

#include "check.h"
#include "ggml-cpu.h"
#include "ggml_vk_host.h"
#include "llama.h"

static void generate(bool describes_host) {
    struct ggml_kompute_context *ctx = ggml_vk_init();
    CHECK(!describes_host || ggml_vk_set_host(ctx, ggml_vk_this_host()));
    struct ggml_vk_memory memory[LLAMA_ARENAS];
    void *ours[LLAMA_ARENAS], *theirs[LLAMA_ARENAS];
    for (int arena = 0; arena < LLAMA_ARENAS; arena++) {
        memory[arena] = ggml_vk_allocate(llama_arena_bytes(LLAMA_TINY, arena));
        CHECK(ggml_vk_add_buffer(ctx, "arena", &memory[arena]));
        ours[arena] = memory[arena].data;
        theirs[arena] = malloc(memory[arena].size);
    }
    struct llama model = llama_new(LLAMA_TINY, ours), reference = llama_new(LLAMA_TINY, theirs);
    CHECK(ggml_vk_h2d_all(ctx));

    const int counts[] = {13, 1, 1, 1, 3, 1};
    for (int i = 0, past = 0; i < 6; past += counts[i++]) {
        struct llama_step step = llama_build(&model, past, counts[i]);
        for (int input = 0; input < step.input_count; input++) {
            CHECK(ggml_vk_h2d_tensor(ctx, step.inputs[input]));
        }
        CHECK(ggml_vk_graph_compute(ctx, step.graph) && ggml_vk_d2h_tensor(ctx, step.logits));

        struct llama_step expected = llama_build(&reference, past, counts[i]);
        CHECK(ggml_graph_compute_with_ctx(expected.ctx, expected.graph, 1) == GGML_STATUS_SUCCESS);
        const double error = relative_error(step.logits->data, expected.logits->data, ggml_nelements(step.logits));
        printf("%2d tokens after %2d: error %.2g\n", counts[i], past, error);
        CHECK(error < LLAMA_TOLERANCE);
        ggml_free(step.ctx);
        ggml_free(expected.ctx);
    }

    llama_free(&model);
    llama_free(&reference);
    for (int arena = 0; arena < LLAMA_ARENAS; arena++) {
        CHECK(ggml_vk_free_memory(&memory[arena]));
        free(theirs[arena]);
    }
    CHECK(ggml_vk_free(ctx));
}

int main(void) {
    CHECK(ggml_vk_init_device_by_name(0, "gpu"));
    generate(false);
    generate(true);
    CHECK(ggml_vk_free_device());
}
