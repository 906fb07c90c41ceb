// A program that is not linked to the library loads it, computes and unloads it, again and again.

#include <dlfcn.h>

#include "ggml_vk.h"
#include "square.h"

#define CALL(function) ((__typeof__(&function))find(library, #function))

static void *find(void *library, const char *name) {
    void *function = dlsym(library, name);
    CHECK(function);
    return function;
}

int main(void) {
    for (int round = 0; round < 5; round++) {
        void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
        CHECK(library);
        // Loading alone starts no driver.
        CHECK(round > 0 || !dlopen("libvulkan.so.1", RTLD_NOW | RTLD_NOLOAD));
        CHECK(!CALL(ggml_vk_has_device)() && CALL(ggml_vk_init_device_by_name)(0, "gpu"));
        struct ggml_vk_memory memory = CALL(ggml_vk_allocate)(SQUARE_BYTES);
        struct ggml_kompute_context *ctx = CALL(ggml_vk_init)();
        struct square s = square_new(memory.data, round);

        CHECK(CALL(ggml_vk_add_buffer)(ctx, "square", &memory) && CALL(ggml_vk_h2d_all)(ctx));
        CHECK(CALL(ggml_vk_graph_compute)(ctx, s.graph) && CALL(ggml_vk_d2h_all)(ctx));
        CHECK(square_is_right(s));

        ggml_free(s.ctx);
        CHECK(CALL(ggml_vk_free)(ctx) && CALL(ggml_vk_free_memory)(&memory) && CALL(ggml_vk_free_device)());
        CHECK(dlclose(library) == 0);
    }
}
