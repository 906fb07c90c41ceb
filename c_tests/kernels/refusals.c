// Bad SPIR-V, bad steps and stale handles fail with a message, before the driver sees them, and harm nothing.

#include "common.h"

#include "argmax.h"
#include "array_of_buffers.h"
#include "other_name.h"
#include "other_set.h"
#include "too_much_pushed.h"
#include "too_new.h"
#include "uniform_buffer.h"
#include "unusual.h"

enum { LENGTH = 256 };

static void cut_anywhere(const uint32_t *words, size_t size) {
    for (size_t cut = 0; cut < size; cut++) {
        CHECK(!ggml_vk_kernel_new(words, cut) && strstr(ggml_vk_last_error(), "the SPIR-V is malformed"));
    }
}

static void bad_modules(void) {
    cut_anywhere(multiply, sizeof multiply);
    cut_anywhere(argmax, sizeof argmax);
    cut_anywhere(unusual, sizeof unusual);
    FAILS(ggml_vk_kernel_new(multiply, sizeof multiply - 4), "cut short");
    FAILS(ggml_vk_kernel_new(multiply + 1, sizeof multiply - 4), "magic number");
    FAILS(ggml_vk_kernel_new("#version 450", 12), "magic number");
    FAILS(ggml_vk_kernel_new(NULL, 20), "`spirv` is null");
    FAILS(KERNEL(other_set), "binding 0 is in descriptor set 1");
    FAILS(KERNEL(uniform_buffer), "binding 0 is not one storage buffer");
    FAILS(KERNEL(array_of_buffers), "binding 0 is not one storage buffer");
    FAILS(KERNEL(too_much_pushed), "400000 bytes of push constants");
    FAILS(KERNEL(other_name), "no compute entry point called main");
    FAILS(KERNEL(too_new), "SPIR-V 1.6 is too new");
}

static void bad_dispatches(struct ggml_vk_sequence *sequence, struct ggml_vk_memory memory) {
    const struct ggml_vk_range in = floats(memory, 0, LENGTH), out = floats(memory, LENGTH, LENGTH);
    const struct ggml_vk_dispatch good = *PRODUCT(KERNEL(multiply), 9, in, in, out);
#define REFUSED(change, message)                                          \
    do {                                                                  \
        struct ggml_vk_dispatch bad = good;                               \
        change;                                                           \
        FAILS(ggml_vk_record_dispatch(sequence, &bad), message);          \
        FAILS(ggml_vk_sequence_set_dispatch(sequence, 1, &bad), message); \
    } while (0)
    const struct ggml_vk_range four[] = {in, in, out, out}, unknown[] = {in, {0}, out};
    const struct ggml_vk_range shifted[] = {in, in, {memory.handle, 1, 16}};
    REFUSED(bad.argument_count = 2, "binding 2 has no argument");
    REFUSED((bad.arguments = four, bad.argument_count = 4), "argument 3 has no binding");
    REFUSED(bad.arguments = unknown, "argument 1: the memory is already freed");
    REFUSED(bad.arguments = shifted, "argument 2 overlaps argument 0");
    REFUSED(bad.arguments = NULL, "`arguments` is null");
    REFUSED(bad.argument_count = SIZE_MAX, "`arguments` cannot have");
    REFUSED(bad.constants = NULL, "`constants` is null");
    REFUSED(bad.push_size = 0, "takes 4 bytes of push constants, not 0");
    REFUSED((bad.push_constants = four, bad.push_size = 8), "takes 4 bytes of push constants, not 8");
    REFUSED(bad.groups[1] = 0, "workgroup counts");
    REFUSED(bad.groups[2] = UINT32_MAX, "workgroup counts");
    REFUSED(bad.kernel = NULL, "`kernel` is null");
    REFUSED(bad.kernel = (struct ggml_vk_kernel *)sequence, "did not come from ggml_vk_kernel_new");
    FAILS(ggml_vk_record_dispatch(sequence, NULL), "`dispatch` is null");
    FAILS(ggml_vk_sequence_set_dispatch(sequence, 0, &good), "step 0 of the sequence is not a dispatch");
    FAILS(ggml_vk_sequence_set_dispatch(sequence, 3, &good), "step 3 of the sequence is not a dispatch");
    CHECK(ggml_vk_kernel_free(good.kernel) && ggml_vk_kernel_free(NULL));
    REFUSED((void)0, "already freed");
    FAILS(ggml_vk_kernel_free(good.kernel), "already freed");
}

static void bad_ranges(struct ggml_vk_sequence *sequence, struct ggml_vk_memory memory) {
    struct ggml_vk_memory scratch = ggml_vk_allocate_scratch(64);
    struct ggml_kompute_context *ctx = ggml_vk_init();
    FAILS(ggml_vk_record_upload(sequence, floats(memory, 1, 2 * LENGTH)), "do not lie inside the memory's 2048");
    FAILS(ggml_vk_record_upload(sequence, (struct ggml_vk_range){memory.handle, SIZE_MAX, 2}), "do not lie inside");
    FAILS(ggml_vk_record_download(sequence, floats(memory, 0, 0)), "empty");
    FAILS(ggml_vk_record_download(sequence, ggml_vk_whole(scratch)), "no copy on the CPU");
    FAILS(ggml_vk_record_copy(sequence, ggml_vk_whole(scratch), ggml_vk_whole(memory)), "64 bytes into 2048");
    FAILS(ggml_vk_record_copy(sequence, floats(memory, 0, 8), floats(memory, 7, 8)), "overlap");
    FAILS(ggml_vk_add_buffer(ctx, "", &scratch), "cannot lie in scratch memory");
    FAILS(ggml_vk_record_upload(NULL, ggml_vk_whole(memory)), "`sequence` is null");
    CHECK(ggml_vk_free(ctx) && ggml_vk_free_memory(&scratch));
}

static void while_running(struct ggml_vk_sequence *sequence, struct ggml_vk_memory memory) {
    bool has_finished;
    fill(memory, 2);
    CHECK(ggml_vk_sequence_start(sequence));
    FAILS(ggml_vk_sequence_start(sequence), "has been started");
    FAILS(ggml_vk_sequence_run(sequence), "has been started");
    FAILS(ggml_vk_record_upload(sequence, ggml_vk_whole(memory)), "has been started");
    FAILS(ggml_vk_sequence_wait(sequence, 0, NULL), "`has_finished` is null");
    CHECK(ggml_vk_sequence_wait(sequence, UINT64_MAX, &has_finished) && has_finished && holds_squares(memory, LENGTH));
    // Downloads arrive once.
    fill(memory, 3);
    CHECK(ggml_vk_sequence_wait(sequence, 0, &has_finished) && has_finished && !holds_squares(memory, LENGTH));
    CHECK(ggml_vk_sequence_start(sequence) && ggml_vk_sequence_free(sequence) && ggml_vk_sequence_free(NULL));
    FAILS(ggml_vk_sequence_free(sequence), "already freed");
}

static void after_their_memory(void) {
    struct ggml_vk_memory memory = ggml_vk_allocate(2 * LENGTH * sizeof(float));
    struct ggml_vk_sequence *sequence = squaring(memory, LENGTH);
    bool has_finished = true;
    CHECK(ggml_vk_sequence_start(sequence) && ggml_vk_free_memory(&memory));
    FAILS(ggml_vk_sequence_wait(sequence, UINT64_MAX, &has_finished), "memory that the sequence uses has been freed");
    CHECK(!has_finished && ggml_vk_sequence_free(sequence));
}

// The validation layer reports any object that is left when the device goes.
static void after_their_device(struct ggml_vk_memory memory) {
    struct ggml_vk_memory image = ggml_vk_allocate_image(4, 4, "r32f"), scratch = ggml_vk_allocate_scratch(64);
    struct ggml_vk_kernel *kernel = KERNEL(multiply);
    struct ggml_vk_sequence *sequence = squaring(memory, LENGTH);
    CHECK(ggml_vk_record_copy(sequence, ggml_vk_whole(image), ggml_vk_whole(scratch)));
    CHECK(ggml_vk_sequence_start(sequence) && ggml_vk_free_device());
    FAILS(KERNEL(multiply), "no device is open");
    FAILS(ggml_vk_sequence_new(false), "no device is open");
    FAILS(ggml_vk_allocate_scratch(4).handle, "no device is open");

    open_device();
    FAILS(ggml_vk_sequence_run(sequence), "its device is already freed");
    FAILS(ggml_vk_kernel_free(kernel), "its device is already freed");
    sequence = ggml_vk_sequence_new(false);
    FAILS(ggml_vk_record_upload(sequence, ggml_vk_whole(memory)), "device has been closed");
    FAILS(ggml_vk_record_copy(sequence, ggml_vk_whole(image), ggml_vk_whole(scratch)), "device has been closed");
    fill(image, 0);
    CHECK(ggml_vk_free_memory(&image) && ggml_vk_free_memory(&scratch));
}

int main(void) {
    open_device();
    bad_modules();
    struct ggml_vk_memory memory = ggml_vk_allocate(2 * LENGTH * sizeof(float));
    struct ggml_vk_sequence *sequence = squaring(memory, LENGTH);
    bad_dispatches(sequence, memory);
    bad_ranges(sequence, memory);
    fill(memory, 1);
    CHECK(ggml_vk_sequence_run(sequence) && holds_squares(memory, LENGTH));
    while_running(sequence, memory);
    after_their_memory();
    after_their_device(memory);
    CHECK(ggml_vk_free_memory(&memory) && ggml_vk_free_device());
}
