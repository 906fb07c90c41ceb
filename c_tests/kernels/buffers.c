// Kernels on buffers: constants, changes between runs, ordering, any alignment, and times.

#include "common.h"

#include "lengths.h"
#include "unusual.h"

enum { LENGTH = 4096 };

static struct ggml_vk_kernel *kernel;
static struct ggml_vk_memory a, b, out;

// Uploads `a` and `b` in steps 0 and 1, runs `dispatch` in step 2, and downloads `out`.
static struct ggml_vk_sequence *around(const struct ggml_vk_dispatch *dispatch, bool is_timed) {
    struct ggml_vk_sequence *sequence = ggml_vk_sequence_new(is_timed);
    CHECK(ggml_vk_record_upload(sequence, ggml_vk_whole(a)) && ggml_vk_record_upload(sequence, ggml_vk_whole(b)));
    CHECK(ggml_vk_record_dispatch(sequence, dispatch) && ggml_vk_record_download(sequence, ggml_vk_whole(out)));
    return sequence;
}

static void lengths_as_constants(void) {
    uint32_t sizes[] = {1000, 3};
    const struct ggml_vk_range arguments[] = {ggml_vk_whole(a), ggml_vk_whole(b), ggml_vk_whole(out)};
    const struct ggml_vk_dispatch dispatch = {KERNEL(lengths), {LENGTH, 1, 1}, arguments, 3, sizes, 2, NULL, 0};
    struct ggml_vk_sequence *sequence = around(&dispatch, false);
    // Each variant runs twice on new data, and the first comes back.
    for (int run = 0; run < 6; run++) {
        const float *x = fill(a, run), *y = fill(b, 3 * run), *z = out.data;
        sizes[1] = 3 + run / 2 % 2;
        CHECK(run % 2 || ggml_vk_sequence_set_dispatch(sequence, 2, &dispatch));
        CHECK(ggml_vk_sequence_run(sequence));
        for (int i = 0; i < LENGTH; i++) CHECK(z[i] == x[i % sizes[0]] * y[i % sizes[1]]);
    }
    CHECK(ggml_vk_sequence_free(sequence) && ggml_vk_kernel_free(dispatch.kernel));
}

static void changes_between_runs(void) {
    const float *x = fill(a, 1), *y = fill(b, 2), *z = out.data;
    struct ggml_vk_dispatch *dispatch = PRODUCT(kernel, 2, ggml_vk_whole(a), ggml_vk_whole(b), ggml_vk_whole(out));
    struct ggml_vk_sequence *sequence = around(dispatch, false);
    CHECK(ggml_vk_sequence_run(sequence));

    dispatch->groups[0] = 3;
    dispatch->push_constants = &(float){5};
    CHECK(ggml_vk_sequence_set_dispatch(sequence, 2, dispatch) && ggml_vk_sequence_run(sequence));
    for (int i = 0; i < LENGTH; i++) CHECK(z[i] == (i < 3 * 64 ? 5 : 2) * x[i] * y[i]);

    dispatch = PRODUCT(kernel, 3, ggml_vk_whole(b), ggml_vk_whole(b), ggml_vk_whole(out));
    CHECK(ggml_vk_sequence_set_dispatch(sequence, 2, dispatch) && ggml_vk_sequence_run(sequence));
    for (int i = 0; i < LENGTH; i++) CHECK(z[i] == 3 * y[i] * y[i]);

    // A sequence can grow after it has run.
    CHECK(ggml_vk_record_copy(sequence, ggml_vk_whole(out), ggml_vk_whole(a)));
    CHECK(ggml_vk_record_download(sequence, ggml_vk_whole(a)) && ggml_vk_sequence_run(sequence));
    CHECK(memcmp(x, z, a.size) == 0 && z[1] == 3 * y[1] * y[1] && ggml_vk_sequence_free(sequence));
}

// Random copies and products among a few ranges, against the same on the CPU. Some ranges start at odd floats.
static void steps_take_effect_in_order(unsigned seed) {
    enum { SLOTS = 6, SIZE = 333, STEPS = 100 };
    static float expected[LENGTH], held[SIZE];
    struct ggml_vk_memory scratch = ggml_vk_allocate_scratch(a.size);
    CHECK(scratch.handle && !scratch.data);
    float *values = a.data;
    srand(seed);
    for (int i = 0; i < LENGTH; i++) expected[i] = values[i] = rand() % 2 ? 1 : -1;

    struct ggml_vk_sequence *sequence = ggml_vk_sequence_new(false);
    CHECK(ggml_vk_record_upload(sequence, ggml_vk_whole(a)));
    CHECK(ggml_vk_record_copy(sequence, ggml_vk_whole(a), ggml_vk_whole(scratch)));
    for (int step = 0; step < STEPS; step++) {
        size_t at[3];
        struct ggml_vk_range range[3];
        for (int i = 0; i < 3; i++) {
            const int slot = rand() % SLOTS;
            range[i] = floats(scratch, at[i] = slot * 512 + slot % 2, SIZE);
        }
        // Products of signs soon become all ones, so fresh values keep coming.
        if (step % 3 == 0) {
            const size_t from = rand() % (LENGTH - SIZE);
            CHECK(ggml_vk_record_copy(sequence, floats(a, from, SIZE), range[2]));
            memcpy(held, values + from, sizeof held);
        } else {
            CHECK(ggml_vk_record_dispatch(sequence, PRODUCT(kernel, -1, range[0], range[1], range[2])));
            for (int i = 0; i < SIZE; i++) held[i] = -expected[at[0] + i] * expected[at[1] + i];
        }
        memcpy(expected + at[2], held, sizeof held);
    }
    CHECK(ggml_vk_record_copy(sequence, ggml_vk_whole(scratch), ggml_vk_whole(out)));
    CHECK(ggml_vk_record_download(sequence, ggml_vk_whole(out)) && ggml_vk_sequence_run(sequence));
    CHECK(memcmp(out.data, expected, sizeof expected) == 0);
    CHECK(ggml_vk_sequence_free(sequence) && ggml_vk_free_memory(&scratch));
}

static void an_unusual_interface(void) {
    const struct {
        uint32_t x, y, is_doubled;
        float addend;
    } constants = {2, 3, true, 10};
    // The last column of the matrix has three floats, and starts at float 16.
    const float pushed[19] = {[6] = 200, [18] = 3000};
    const struct ggml_vk_range arguments[] = {ggml_vk_whole(b), ggml_vk_whole(a)};
    struct ggml_vk_dispatch dispatch = {KERNEL(unusual), {1, 1, 1}, arguments, 2, &constants, 4, pushed, sizeof pushed};
    struct ggml_vk_sequence *sequence = around(&dispatch, false);
    const float *x = fill(a, 5);
    CHECK(ggml_vk_record_download(sequence, ggml_vk_whole(a)) && ggml_vk_sequence_run(sequence));
    CHECK(x[4] == x[3] + 3200 && x[5] == 27.5f && x[6] == 32);

    dispatch.constants = (uint32_t[6]){1, 1};
    dispatch.constant_count = 6;
    FAILS(ggml_vk_record_dispatch(sequence, &dispatch), "constant 5 has 8 bytes");
    dispatch.constant_count = 2;
    dispatch.constants = (uint32_t[]){128, 128};
    FAILS(ggml_vk_record_dispatch(sequence, &dispatch), "threads, not [128, 128, 1]");
    dispatch.constants = (uint32_t[]){0, 1};
    FAILS(ggml_vk_record_dispatch(sequence, &dispatch), "threads, not [0, 1, 1]");
    CHECK(ggml_vk_sequence_free(sequence) && ggml_vk_kernel_free(dispatch.kernel));
}

static void started_sequences_keep_their_order(void) {
    const float *x = fill(a, 8), *y = fill(b, 9), *z = out.data;
    const struct ggml_vk_range product = ggml_vk_whole(out);
    struct ggml_vk_sequence *first = around(PRODUCT(kernel, 1, ggml_vk_whole(a), ggml_vk_whole(b), product), false);
    struct ggml_vk_sequence *second = around(PRODUCT(kernel, 1, product, product, product), false);
    bool has_finished;
    CHECK(ggml_vk_sequence_start(first) && ggml_vk_sequence_start(second));
    CHECK(ggml_vk_sequence_wait(second, UINT64_MAX, &has_finished) && has_finished);
    for (int i = 0; i < LENGTH; i++) CHECK(z[i] == x[i] * y[i] * x[i] * y[i]);
    CHECK(ggml_vk_sequence_wait(first, 0, &has_finished) && has_finished);
    CHECK(ggml_vk_sequence_free(first) && ggml_vk_sequence_free(second));
}

static void times(void) {
    const struct ggml_vk_dispatch *dispatch =
        PRODUCT(kernel, 1, ggml_vk_whole(a), ggml_vk_whole(b), ggml_vk_whole(out));
    struct ggml_vk_sequence *timed = around(dispatch, true), *untimed = around(dispatch, false);
    double seconds[4];
    FAILS(ggml_vk_sequence_times(timed, seconds, 4), "has not finished a run");
    for (int run = 0; run < 2; run++) {
        memset(seconds, 0xff, sizeof seconds);
        CHECK(ggml_vk_sequence_run(timed) && ggml_vk_sequence_times(timed, seconds, 4) && seconds[2] > 0);
        for (int step = 0; step < 4; step++) CHECK(seconds[step] >= 0 && seconds[step] < 600);
    }
    FAILS(ggml_vk_sequence_times(timed, seconds, 3), "has 4 steps, not 3");
    FAILS(ggml_vk_sequence_times(timed, NULL, 4), "`seconds` is null");
    CHECK(ggml_vk_sequence_run(untimed));
    FAILS(ggml_vk_sequence_times(untimed, seconds, 4), "not made to be timed");
    CHECK(ggml_vk_sequence_free(timed) && ggml_vk_sequence_free(untimed));
}

int main(void) {
    open_device();
    kernel = KERNEL(multiply);
    struct ggml_vk_memory *all[] = {&a, &b, &out};
    for (size_t i = 0; i < COUNT(all); i++) *all[i] = ggml_vk_allocate(LENGTH * sizeof(float));
    lengths_as_constants();
    changes_between_runs();
    for (unsigned seed = 0; seed < 4; seed++) steps_take_effect_in_order(seed);
    an_unusual_interface();
    started_sequences_keep_their_order();
    times();
    for (size_t i = 0; i < COUNT(all); i++) CHECK(ggml_vk_free_memory(all[i]));
    CHECK(ggml_vk_free_device());
}
