// Processes load the plug-in, add, and leave: tidily, with their buffers alive, or with work pending. All exit with 0.
//
// `leave RUNS AT_ONCE` makes more of them.

#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"

enum ending { TIDY, BUFFERS_ALIVE, WORK_PENDING, ENDINGS };
enum { LENGTH = 1 << 18 };

static void add_and_leave(enum ending ending) {
    ggml_backend_reg_t registry = ggml_backend_load(LIBRARY);
    CHECK(registry && ggml_backend_reg_dev_count(registry) > 0);
    ggml_backend_t backend = ggml_backend_dev_init(ggml_backend_reg_dev_get(registry, 0), NULL);
    CHECK(backend);
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, LENGTH), *sum = ggml_add(ctx, x, x);
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, sum);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, backend);
    float value = 21;
    ggml_backend_tensor_set(x, &value, 0, sizeof value);
    CHECK(ggml_backend_graph_compute_async(backend, graph) == GGML_STATUS_SUCCESS);
    if (ending == WORK_PENDING) exit(0);

    ggml_backend_synchronize(backend);
    ggml_backend_tensor_get(sum, &value, 0, sizeof value);
    CHECK(value == 42);
    if (ending == TIDY) {
        ggml_backend_buffer_free(buffer);
        ggml_backend_free(backend);
        ggml_free(ctx);
        ggml_backend_unload(registry);
    }
    exit(0);
}

static void await_one(void) {
    int status;
    static int left;
    CHECK(wait(&status) > 0 && status == 0);
    fprintf(stderr, "%d left with status 0\n", ++left);
}

int main(int argc, char **argv) {
    const int runs = argc > 1 ? atoi(argv[1]) : ENDINGS, at_once = argc > 2 ? atoi(argv[2]) : ENDINGS;
    int running = 0;
    for (int run = 0; run < runs; run++, running++) {
        if (running == at_once) await_one(), running--;
        const pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) add_and_leave(run % ENDINGS);
    }
    while (running--) await_one();
}
