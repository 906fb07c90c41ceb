// Another copy of the library is loaded, used and unloaded while the first has work to do, as launchers' probes do.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-vulkan.h"

// Under another inode, or the dynamic loader would hand back the first.
static void *open_a_copy(void) {
    char path[] = "./second-copy-XXXXXX";
    const int from = open(LIBRARY, O_RDONLY), to = mkstemp(path);
    CHECK(from >= 0 && to >= 0 && sendfile(to, from, NULL, 1 << 30) > 0 && close(from) == 0 && close(to) == 0);
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    CHECK(unlink(path) == 0 && library);
    return library;
}

static void triples(ggml_backend_t backend, float value) {
    CHECK(backend);
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1), *y = ggml_scale(ctx, x, 3);
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, y);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, backend);
    float result = 0;
    ggml_backend_tensor_set(x, &value, 0, sizeof value);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(y, &result, 0, sizeof result);
    CHECK(result == 3 * value);
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx);
}

int main(void) {
    ggml_backend_t first = ggml_backend_vk_init(0);
    triples(first, 1);

    void *copy = open_a_copy();
    ggml_backend_reg_t registry = ((ggml_backend_reg_t(*)(void))dlsym(copy, "ggml_backend_init"))();
    CHECK(registry && registry != ggml_backend_vk_reg());
    ggml_backend_t second = ggml_backend_dev_init(ggml_backend_reg_dev_get(registry, 0), NULL);
    triples(second, 2);
    CHECK(!ggml_backend_supports_buft(first, ggml_backend_get_default_buffer_type(second)));
    ggml_backend_free(second);
    CHECK(dlclose(copy) == 0);

    triples(first, 3);
    ggml_backend_free(first);
}
