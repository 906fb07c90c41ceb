// What the tests of callers' kernels share.

#ifndef COMMON_H
#define COMMON_H

#include "fails.h"
#include "multiply.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define KERNEL(words) ggml_vk_kernel_new(words, sizeof words)

static inline void open_device(void) {
    ggml_vk_set_log_callback(keep_errors, logged);
    CHECK(ggml_vk_init_device_by_name(0, "gpu"));
}

// A range by its floats.
static inline struct ggml_vk_range floats(struct ggml_vk_memory memory, size_t first, size_t count) {
    return (struct ggml_vk_range){memory.handle, first * sizeof(float), count * sizeof(float)};
}

// Fills the CPU's copy with small whole numbers, whose products are exact.
static inline float *fill(struct ggml_vk_memory memory, int seed) {
    float *values = memory.data;
    CHECK(values);
    for (size_t i = 0; i < memory.size / sizeof(float); i++) values[i] = (float)((i * 7 + seed) % 23) - 11;
    return values;
}

// What a dispatch of examples/multiply.comp points to.
struct product {
    struct ggml_vk_range arguments[3];
    float scale;
    uint32_t length;
    struct ggml_vk_dispatch dispatch;
};

static inline struct ggml_vk_dispatch *describe(struct product *p, struct ggml_vk_kernel *kernel) {
    p->length = p->arguments[2].size / sizeof(float);
    p->dispatch = (struct ggml_vk_dispatch){
        kernel, {(p->length + 63) / 64, 1, 1}, p->arguments, 3, &p->length, 1, &p->scale, sizeof p->scale};
    return &p->dispatch;
}

#define PRODUCT(kernel, factor, a, b, out) \
    describe(&(struct product){.arguments = {a, b, out}, .scale = factor}, kernel)

// A sequence that squares the first `count` floats of `memory` into the next `count`. Null if any call fails.
static inline struct ggml_vk_sequence *squaring(struct ggml_vk_memory memory, size_t count) {
    const struct ggml_vk_range in = floats(memory, 0, count), out = floats(memory, count, count);
    struct ggml_vk_kernel *kernel = KERNEL(multiply);
    struct ggml_vk_sequence *sequence = ggml_vk_sequence_new(false);
    const bool is_recorded = ggml_vk_record_upload(sequence, in) &&
                             ggml_vk_record_dispatch(sequence, PRODUCT(kernel, 1, in, in, out)) &&
                             ggml_vk_record_download(sequence, out);
    CHECK(ggml_vk_kernel_free(kernel));
    return is_recorded ? sequence : NULL;
}

static inline bool holds_squares(struct ggml_vk_memory memory, size_t count) {
    const float *values = memory.data;
    for (size_t i = 0; i < count; i++) {
        if (values[count + i] != values[i] * values[i]) return false;
    }
    return true;
}

#endif
