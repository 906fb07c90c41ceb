// Opening a device, computing and freeing it, 100 times over, leaves nothing but the instance, which all rounds share.

#include "fake_vulkan.h"
#include "ggml_vk.h"
#include "square.h"

long own_heap_bytes(void);

static void round_trip(int round) {
    CHECK(ggml_vk_init_device(round % 2));
    struct ggml_vk_memory memory = ggml_vk_allocate(SQUARE_BYTES);
    struct ggml_kompute_context *ctx = ggml_vk_init();
    struct square s = square_new(memory.data, round);
    CHECK(ggml_vk_add_buffer(ctx, "square", &memory) && ggml_vk_h2d_all(ctx) && ggml_vk_graph_compute(ctx, s.graph));
    CHECK(ggml_vk_d2h_tensor(ctx, s.y) && square_is_right(s) && fake_vulkan_live_objects() > THE_INSTANCE);
    ggml_free(s.ctx);

    // Hosts free these in either order.
    if (round / 2 % 2) {
        CHECK(ggml_vk_free(ctx) && ggml_vk_free_memory(&memory) && ggml_vk_free_device());
    } else {
        CHECK(ggml_vk_free_device() && ggml_vk_free_memory(&memory) && ggml_vk_free(ctx));
    }
    CHECK(fake_vulkan_live_objects() == THE_INSTANCE);
}

int main(void) {
    // One keeps two copies of its memory, and the other shares it with the CPU.
    fake_vulkan_add_card("Card", DISCRETE, NVIDIA, GIB);
    fake_vulkan_add_card("Laptop", INTEGRATED, INTEL, GIB);
    int round = 0;
    while (round < 10) round_trip(round++);
    const long settled = own_heap_bytes();
    while (round < 110) round_trip(round++);
    const long last = own_heap_bytes();
    printf("heap: %ld bytes, then %ld\n", settled, last);
    // Any leak in each round would show.
    CHECK(last < settled + 100 * 8);
#ifndef __SANITIZE_ADDRESS__
    CHECK(settled > 0);
#endif
}
