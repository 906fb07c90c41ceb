// Every misuse of the C interface fails, says why in the log and in ggml_vk_last_error, and harms nothing.

#include <math.h>

#include "fails.h"
#include "ggml_vk_host.h"
#include "square.h"

static void without_a_device(void) {
    struct ggml_kompute_context *ctx = ggml_vk_init();
    CHECK(!ggml_vk_has_device() && !ggml_vk_free_device() && ggml_vk_using_vulkan());
    FAILS(ggml_vk_allocate(16).data, "no device is open");
    FAILS(ggml_vk_aligned_offset(4096), "no device is open");
    FAILS(ggml_vk_current_device().name, "no device is open");
    FAILS(ggml_vk_h2d_all(ctx), "no device is open");
    FAILS(ggml_vk_d2h_all(ctx), "no device is open");
    CHECK(!ggml_vk_has_h2d_all(ctx));
    CHECK(ggml_vk_free(ctx) && !ggml_vk_using_vulkan());
    FAILS(ggml_vk_free(ctx), "already freed");
    FAILS(ggml_vk_h2d_all(ctx), "already freed");
}

static void bad_devices(void) {
    struct ggml_vk_device device;
    FAILS(ggml_vk_init_device(-1), "no device with index -1");
    FAILS(ggml_vk_init_device(99), "no device with index 99");
    FAILS(ggml_vk_init_device_by_name(0, "abacus"), "no device matches \"abacus\"");
    FAILS(ggml_vk_init_device_by_name(0, ""), "no device matches");
    FAILS(ggml_vk_get_device(&device, SIZE_MAX, "gpu"), "required");
    CHECK(!ggml_vk_has_device());

    CHECK(ggml_vk_init_device_by_name(0, " GPU "));
    FAILS(ggml_vk_init_device(99), "no device with index 99");
    CHECK(ggml_vk_has_device());
    FAILS(ggml_vk_allocate(SIZE_MAX).data, "18446744073709551615");
}

static void null_pointers(struct ggml_kompute_context *ctx, struct ggml_vk_memory *memory, struct square s) {
    struct ggml_vk_device device;
    FAILS(ggml_vk_available_devices(0, NULL), "`count` is null");
    FAILS(ggml_vk_get_device(NULL, 0, "gpu"), "`device` is null");
    FAILS(ggml_vk_get_device(&device, 0, NULL), "`name` is null");
    FAILS(ggml_vk_init_device_by_name(0, NULL), "`name` is null");
    FAILS(ggml_vk_free_memory(NULL), "`memory` is null");
    FAILS(ggml_vk_add_buffer(ctx, "", NULL), "`memory` is null");
    FAILS(ggml_vk_set_host(ctx, NULL), "`host` is null");
    FAILS(ggml_vk_set_host(ctx, &(struct ggml_vk_host){0}), "a function is missing");
    FAILS(ggml_vk_h2d_tensor(ctx, NULL), "`tensor` is null");
    FAILS(ggml_vk_d2h_tensor(ctx, NULL), "`tensor` is null");
    FAILS(ggml_vk_graph_compute(ctx, NULL), "`graph` is null");
    FAILS(ggml_vk_set_host(NULL, ggml_vk_this_host()), "`ctx` is null");
    FAILS(ggml_vk_add_buffer(NULL, "", memory), "`ctx` is null");
    FAILS(ggml_vk_h2d_all(NULL), "`ctx` is null");
    FAILS(ggml_vk_has_h2d_all(NULL), "`ctx` is null");
    FAILS(ggml_vk_d2h_all(NULL), "`ctx` is null");
    FAILS(ggml_vk_h2d_tensor(NULL, s.x), "`ctx` is null");
    FAILS(ggml_vk_d2h_tensor(NULL, s.x), "`ctx` is null");
    FAILS(ggml_vk_graph_compute(NULL, s.graph), "`ctx` is null");
    CHECK(ggml_vk_free(NULL));
    ggml_vk_device_destroy(NULL);
}

static bool computes(struct ggml_kompute_context *ctx, struct square s) {
    return ggml_vk_h2d_tensor(ctx, s.x) && ggml_vk_graph_compute(ctx, s.graph) && ggml_vk_d2h_tensor(ctx, s.y) &&
           square_is_right(s);
}

static void tensors_outside_buffers(struct ggml_kompute_context *ctx, struct ggml_vk_memory memory, struct square s) {
    static float elsewhere[SQUARE_LENGTH];
    void *const home = s.x->data;
    void *const places[] = {elsewhere, NULL, (char *)memory.data + memory.size - sizeof elsewhere + sizeof(float)};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        CHECK(computes(ctx, s));
        s.x->data = places[i];
        FAILS(ggml_vk_h2d_tensor(ctx, s.x), "outside every buffer");
        FAILS(ggml_vk_d2h_tensor(ctx, s.x), "outside every buffer");
        FAILS(ggml_vk_graph_compute(ctx, s.graph), "outside every buffer");
        CHECK(ggml_vk_d2h_tensor(ctx, s.y) && isnan(((float *)s.y->data)[SQUARE_LENGTH - 1]));
        s.x->data = home;
    }
}

static void unsupported_nodes(struct ggml_kompute_context *ctx, struct square s) {
    struct ggml_tensor *custom = ggml_map_custom1(s.ctx, s.y, NULL, 1, NULL);
    struct ggml_cgraph *graph = ggml_new_graph(s.ctx);
    ggml_build_forward_expand(graph, custom);
    FAILS(ggml_vk_graph_compute(ctx, graph), "MAP_CUSTOM1 of f32[1001, 1, 1, 1]");
    CHECK(ggml_vk_d2h_tensor(ctx, custom) && isnan(((float *)custom->data)[0]));

    s.y->op_params[9] = 1;
    FAILS(ggml_vk_graph_compute(ctx, s.graph), "unknown parameter");
    s.y->op_params[9] = 0;
    s.y->src[4] = s.x;
    FAILS(ggml_vk_graph_compute(ctx, s.graph), "unknown source");
    s.y->src[4] = NULL;
    s.y->ne[0] = -1;
    FAILS(ggml_vk_graph_compute(ctx, s.graph), "impossible shape");
    s.y->ne[0] = SQUARE_LENGTH;
    CHECK(computes(ctx, s));
}

static void memory_that_outlives_its_device(struct ggml_kompute_context *ctx, struct ggml_vk_memory memory,
                                            struct square s) {
    CHECK(ggml_vk_free_device() && !ggml_vk_using_vulkan());
    CHECK(square_is_right(s));
    FAILS(ggml_vk_graph_compute(ctx, s.graph), "no device is open");

    CHECK(ggml_vk_init_device_by_name(0, "gpu"));
    FAILS(ggml_vk_graph_compute(ctx, s.graph), "outside every buffer");
    FAILS(ggml_vk_h2d_all(ctx), "closed");
    FAILS(ggml_vk_add_buffer(ctx, "", &memory), "closed");
    CHECK(ggml_vk_free_device());

    ggml_free(s.ctx);
    CHECK(ggml_vk_free_memory(&memory));
    FAILS(ggml_vk_free_memory(&memory), "already freed");
    FAILS(ggml_vk_add_buffer(ctx, "", &memory), "already freed");
}

int main(void) {
    CHECK(strcmp(ggml_vk_version(), EXPECTED_VERSION) == 0 && strcmp(ggml_vk_last_error(), "") == 0);
    ggml_vk_set_log_callback(keep_errors, logged);
    without_a_device();
    bad_devices();

    struct ggml_kompute_context *ctx = ggml_vk_init();
    struct ggml_vk_memory memory = ggml_vk_allocate(SQUARE_BYTES);
    CHECK(ggml_vk_add_buffer(ctx, NULL, &memory));
    struct square s = square_new(memory.data, 0);
    null_pointers(ctx, &memory, s);
    tensors_outside_buffers(ctx, memory, s);
    unsupported_nodes(ctx, s);
    memory_that_outlives_its_device(ctx, memory, s);
    CHECK(ggml_vk_free(ctx));
}
