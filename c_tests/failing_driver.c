// Each Vulkan call that can fail does so in turn, under both interfaces. The host is told or gets the right answer,
// and can free everything and start again.

#include <math.h>

#include "fake_vulkan.h"
#include "ggml-alloc.h"
#include "ggml-vulkan.h"
#include "ggml_vk.h"
#include "square.h"

static void ignore(int level, const char *text, void *user_data) { (void)level, (void)text, (void)user_data; }

// These two return whether both computes succeeded.
static bool through_c_interface(void) {
    struct ggml_kompute_context *ctx = ggml_vk_init();
    ggml_vk_init_device(0);
    struct ggml_vk_memory memory = ggml_vk_allocate(SQUARE_BYTES);
    bool succeeded = ggml_vk_add_buffer(ctx, "square", &memory);
    for (int seed = 0; succeeded && seed < 2; seed++) {
        struct square s = square_new(memory.data, seed);
        succeeded = ggml_vk_h2d_all(ctx) && ggml_vk_graph_compute(ctx, s.graph) && ggml_vk_d2h_tensor(ctx, s.y);
        CHECK(!succeeded || square_is_right(s));
        ggml_free(s.ctx);
    }
    ggml_vk_free(ctx);
    ggml_vk_free_memory(&memory);
    ggml_vk_free_device();
    return succeeded;
}

static bool through_plugin(void) {
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){SQUARE_BYTES, NULL, true});
    struct ggml_tensor *x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1), *y = ggml_scale(ctx, x, 3);
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, y);
    ggml_backend_t backend = ggml_backend_vk_init(0);
    ggml_backend_buffer_t buffer = backend ? ggml_backend_alloc_ctx_tensors(ctx, backend) : NULL;
    // This one falls back on ordinary memory.
    ggml_backend_buffer_t pinned = ggml_backend_buft_alloc_buffer(ggml_backend_vk_host_buffer_type(), sizeof(float));
    float *result = ggml_backend_buffer_get_base(pinned);

    bool succeeded = buffer;
    for (float input = 1; succeeded && input <= 2; input++) {
        ggml_backend_tensor_set(x, &input, 0, sizeof input);
        succeeded = ggml_backend_graph_compute_async(backend, graph) == GGML_STATUS_SUCCESS;
        ggml_backend_tensor_get_async(backend, y, result, 0, sizeof *result);
        ggml_backend_synchronize(backend);
        // A read has no status, and reports its failure as NaN.
        succeeded = succeeded && !isnan(*result);
        CHECK(!succeeded || *result == 3 * input);
    }
    ggml_backend_buffer_free(pinned);
    ggml_backend_buffer_free(buffer);
    ggml_backend_free(backend);
    ggml_free(ctx);
    return succeeded;
}

static void fail_each_call(bool (*run)(void)) {
    CHECK(run());
    const int64_t objects = fake_vulkan_live_objects();
    int nth = 0, reported = 0;
    do {
        fake_vulkan_fail_call(++nth);
        const bool succeeded = run();
        CHECK(succeeded || fake_vulkan_has_failed());
        CHECK(fake_vulkan_live_objects() == objects);
        reported += !succeeded;
    } while (fake_vulkan_has_failed());
    fake_vulkan_fail_call(0);
    printf("%d calls failed in turn, and the host was told of %d\n", nth - 1, reported);
    CHECK(reported > 10);
}

int main(void) {
    ggml_vk_set_log_callback(ignore, NULL);
    fake_vulkan_add_card("Card", DISCRETE, NVIDIA, GIB);
    fail_each_call(through_c_interface);
    fail_each_call(through_plugin);
}
