// Threads that are released together into the library's first call each make a back end, and compute on shared weights.

#include <pthread.h>
#include <string.h>

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-vulkan.h"

enum { THREADS = 8, GRAPHS = 100, LENGTH = 256, ROWS = 16 };

static pthread_barrier_t together;
static struct ggml_context *model;
static struct ggml_tensor *weights;
static ggml_backend_buffer_t weights_buffer;
static float results[THREADS + 1][GRAPHS][ROWS];

static struct ggml_context *new_context(void) { return ggml_init((struct ggml_init_params){1 << 20, NULL, true}); }

static void load_weights(ggml_backend_t backend) {
    static float values[ROWS * LENGTH], blocks[ROWS * LENGTH];
    for (int i = 0; i < ROWS * LENGTH; i++) values[i] = (float)(i % 23 - 11);
    model = new_context();
    weights = ggml_new_tensor_2d(model, GGML_TYPE_Q8_0, LENGTH, ROWS);
    CHECK(weights_buffer = ggml_backend_alloc_ctx_tensors(model, backend));
    ggml_backend_buffer_set_usage(weights_buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    const size_t bytes = ggml_quantize_chunk(weights->type, values, blocks, 0, ROWS, LENGTH, NULL);
    ggml_backend_tensor_set(weights, blocks, 0, bytes);
}

static void compute(ggml_backend_t backend, float (*own_results)[ROWS]) {
    struct ggml_context *ctx = new_context();
    struct ggml_tensor *input = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, LENGTH);
    struct ggml_tensor *output = ggml_scale(ctx, ggml_mul_mat(ctx, weights, input), 1);
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, output);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, backend);
    CHECK(buffer);
    for (int step = 0; step < GRAPHS; step++) {
        float values[LENGTH];
        for (int i = 0; i < LENGTH; i++) values[i] = (float)((i + step) % 101);
        ggml_backend_tensor_set(input, values, 0, sizeof values);
        CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
        ggml_backend_tensor_get(output, own_results[step], 0, sizeof own_results[step]);
    }
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx);
}

static void *work(void *own_results) {
    pthread_barrier_wait(&together);
    ggml_backend_t backend = ggml_backend_vk_init(0);
    CHECK(backend);
    if (own_results == results[0]) load_weights(backend);
    pthread_barrier_wait(&together);
    compute(backend, own_results);
    ggml_backend_free(backend);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    CHECK(pthread_barrier_init(&together, NULL, THREADS) == 0);
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, work, results[i]) == 0);
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);

    ggml_backend_t backend = ggml_backend_vk_init(0);
    compute(backend, results[THREADS]);
    CHECK(results[THREADS][0][0] != results[THREADS][1][0]);
    for (int i = 0; i < THREADS; i++) CHECK(memcmp(results[i], results[THREADS], sizeof results[i]) == 0);
    ggml_backend_free(backend);
    ggml_backend_buffer_free(weights_buffer);
    ggml_free(model);
}
