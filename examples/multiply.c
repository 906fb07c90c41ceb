#include <ggml_vk.h>
#include <stdio.h>
#include <string.h>

#include "multiply.h" // glslangValidator -V --vn multiply -o multiply.h multiply.comp

int main(void) {
    if (!ggml_vk_init_device_by_name(0, "gpu")) return 1; // Each failure says why on standard error.
    const uint32_t length = 3;
    const size_t size = length * sizeof(float);
    struct ggml_vk_memory a = ggml_vk_allocate(size), b = ggml_vk_allocate(size), product = ggml_vk_allocate(size);
    const struct ggml_vk_range arguments[] = {ggml_vk_whole(a), ggml_vk_whole(b), ggml_vk_whole(product)};
    float scale = 1;
    const struct ggml_vk_dispatch dispatch = {
        .kernel = ggml_vk_kernel_new(multiply, sizeof multiply),
        .groups = {(length + 63) / 64, 1, 1},
        .arguments = arguments, .argument_count = 3,
        .constants = &length, .constant_count = 1,
        .push_constants = &scale, .push_size = sizeof scale,
    };

    struct ggml_vk_sequence *sequence = ggml_vk_sequence_new(false);
    if (!ggml_vk_record_upload(sequence, arguments[0]) || !ggml_vk_record_upload(sequence, arguments[1]) ||
        !ggml_vk_record_dispatch(sequence, &dispatch) || !ggml_vk_record_download(sequence, arguments[2])) return 1;

    memcpy(a.data, (float[]){1, 2, 3}, size);
    memcpy(b.data, (float[]){4, 5, 6}, size);
    for (; scale <= 2; scale++) {
        if (!ggml_vk_sequence_set_dispatch(sequence, 2, &dispatch) || !ggml_vk_sequence_run(sequence)) return 1;
        const float *result = product.data;
        printf("%g %g %g\n", result[0], result[1], result[2]); // 4 10 18, then 8 20 36
    }

    ggml_vk_free_device(); // The kernel and the sequence go with it.
    ggml_vk_free_memory(&a);
    ggml_vk_free_memory(&b);
    ggml_vk_free_memory(&product);
}
