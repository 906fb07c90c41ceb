#include <ggml.h>
#include <ggml_vk.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    if (!ggml_vk_init_device_by_name(0, "gpu")) return 1; // Each failure says why on standard error.
    struct ggml_vk_memory memory = ggml_vk_allocate(1 << 20);
    struct ggml_kompute_context *vk = ggml_vk_init();
    if (!ggml_vk_add_buffer(vk, "tensors", &memory)) return 1;

    struct ggml_context *ctx = ggml_init((struct ggml_init_params){memory.size, memory.data, false});
    struct ggml_tensor *a = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 2);
    struct ggml_tensor *x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4);
    memcpy(a->data, (float[]){1, 2, 3, 4, 5, 6, 7, 8}, ggml_nbytes(a));
    memcpy(x->data, (float[]){1, 0, 1, 0}, ggml_nbytes(x));
    struct ggml_tensor *y = ggml_mul_mat(ctx, a, x);
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, y);

    if (!ggml_vk_h2d_all(vk) || !ggml_vk_graph_compute(vk, graph) || !ggml_vk_d2h_tensor(vk, y)) return 1;
    printf("%g %g\n", ((float *)y->data)[0], ((float *)y->data)[1]); // 4 12

    ggml_free(ctx);
    ggml_vk_free(vk);
    ggml_vk_free_memory(&memory);
    ggml_vk_free_device();
}
