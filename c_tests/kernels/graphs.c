// ggml graphs and the caller's kernels in one sequence, on the same tensors.

#include "common.h"
#include "ggml.h"

#include "argmax.h"
#include "by_address.h"

enum { WIDTH = 256, VOCABULARY = 100 };

static struct ggml_kompute_context *vk;
static struct ggml_context *ctx;
static struct ggml_tensor *weights, *x, *logits;
static struct ggml_cgraph *graph;
static float rows[VOCABULARY][WIDTH];

static struct ggml_vk_range range_of(struct ggml_tensor *tensor) { return ggml_vk_tensor_range(vk, tensor); }

// Random rows are nearly orthogonal, so a row scores best against itself.
static void build_model(struct ggml_vk_memory memory) {
    ctx = ggml_init((struct ggml_init_params){memory.size, memory.data, false});
    weights = ggml_new_tensor_2d(ctx, GGML_TYPE_Q8_0, WIDTH, VOCABULARY);
    x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, WIDTH);
    logits = ggml_mul_mat(ctx, weights, ggml_rms_norm(ctx, x, 1e-6f));
    graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, logits);
    for (int i = 0; i < VOCABULARY * WIDTH; i++) rows[i / WIDTH][i % WIDTH] = rand() % 2 ? 1 : -1;
    ggml_quantize_chunk(GGML_TYPE_Q8_0, *rows, weights->data, 0, VOCABULARY, WIDTH, NULL);
    vk = ggml_vk_init();
    CHECK(ggml_vk_add_buffer(vk, "model", &memory) && ggml_vk_h2d_all(vk));
}

// A kernel negates the input, the graph scores it, and another kernel picks the best but for the first.
static struct ggml_vk_sequence *sampling(struct ggml_tensor *token, bool is_timed) {
    struct ggml_tensor *ones = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, WIDTH);
    for (int i = 0; i < WIDTH; i++) ((float *)ones->data)[i] = 1;
    const struct ggml_vk_range arguments[] = {range_of(ggml_view_1d(ctx, logits, VOCABULARY - 1, 4)), range_of(token)};
    const struct ggml_vk_dispatch pick = {KERNEL(argmax), {1, 1, 1}, arguments, 2, &(uint32_t){32}, 1, NULL, 0};
    struct ggml_vk_sequence *sequence = ggml_vk_sequence_new(is_timed);
    CHECK(ggml_vk_h2d_tensor(vk, ones) && ggml_vk_record_upload(sequence, range_of(x)));
    CHECK(ggml_vk_record_dispatch(sequence, PRODUCT(KERNEL(multiply), -1, range_of(x), range_of(ones), range_of(x))));
    CHECK(ggml_vk_record_graph(sequence, vk, graph) && ggml_vk_record_dispatch(sequence, &pick));
    CHECK(ggml_vk_record_download(sequence, arguments[1]));
    return sequence;
}

static void samples(struct ggml_vk_sequence *sequence, struct ggml_tensor *token) {
    for (int row = 1; row < VOCABULARY; row += 49) {
        for (int i = 0; i < WIDTH; i++) ((float *)x->data)[i] = -rows[row][i];
        CHECK(ggml_vk_sequence_run(sequence) && *(int32_t *)token->data == row - 1);
    }
}

static void copies_the_weights(struct ggml_vk_sequence *sequence, struct ggml_vk_memory copy) {
    memset(copy.data, 0, copy.size);
    CHECK(ggml_vk_sequence_run(sequence) && memcmp(copy.data, weights->data, copy.size) == 0);
}

// The graph repacks its weights. A step or an address finds them in ggml's layout all the same.
static void weights_keep_their_layout(struct ggml_vk_sequence *sampler, struct ggml_tensor *token, bool is_by_address) {
    struct ggml_vk_memory copy = ggml_vk_allocate(ggml_nbytes(weights));
    struct ggml_vk_sequence *sequence = ggml_vk_sequence_new(false);
    if (is_by_address) {
        struct ggml_vk_objects from, to;
        CHECK(ggml_vk_get_objects(range_of(weights), &from) && ggml_vk_get_objects(ggml_vk_whole(copy), &to));
        // The struct is longer than the block, by its padding.
        const struct {
            uint64_t from, to;
            uint32_t addend;
        } pushed = {from.address, to.address, 0};
        const struct ggml_vk_dispatch dispatch = {.kernel = KERNEL(by_address),
                                                  .groups = {copy.size / 4, 1, 1},
                                                  .push_constants = &pushed,
                                                  .push_size = sizeof pushed};
        CHECK(ggml_vk_record_dispatch(sequence, &dispatch));
    } else {
        CHECK(ggml_vk_record_copy(sequence, range_of(weights), ggml_vk_whole(copy)));
    }
    CHECK(ggml_vk_record_download(sequence, ggml_vk_whole(copy)));
    samples(sampler, token);
    copies_the_weights(sequence, copy);
    samples(sampler, token);
    CHECK(ggml_vk_sequence_free(sequence) && ggml_vk_free_memory(&copy));
}

static void refusals(void) {
    struct ggml_vk_sequence *sequence = ggml_vk_sequence_new(false);
    struct ggml_cgraph *custom = ggml_new_graph(ctx);
    ggml_build_forward_expand(custom, ggml_map_custom1(ctx, x, NULL, 1, NULL));
    FAILS(ggml_vk_record_graph(sequence, vk, custom), "MAP_CUSTOM1");
    FAILS(ggml_vk_record_graph(sequence, vk, NULL), "`graph` is null");
    FAILS(ggml_vk_record_graph(sequence, NULL, graph), "`ctx` is null");
    struct ggml_tensor outside = *x;
    outside.data = rows;
    FAILS(range_of(&outside).handle, "outside every buffer");
    CHECK(ggml_vk_sequence_run(sequence) && ggml_vk_sequence_free(sequence));
}

int main(void) {
    open_device();
    struct ggml_vk_memory memory = ggml_vk_allocate(1 << 20);
    build_model(memory);
    struct ggml_tensor *token = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 1);
    struct ggml_vk_sequence *sampler = sampling(token, false), *timed = sampling(token, true);
    samples(sampler, token);
    samples(timed, token);
    double seconds[5];
    CHECK(ggml_vk_sequence_times(timed, seconds, 5) && seconds[2] > 0 && seconds[2] < 600);
    weights_keep_their_layout(sampler, token, false);
    weights_keep_their_layout(sampler, token, true);
    refusals();

    // A recorded graph needs its memory, but neither of its contexts.
    struct ggml_vk_sequence *only_graph = ggml_vk_sequence_new(false);
    CHECK(ggml_vk_record_graph(only_graph, vk, graph) && ggml_vk_free(vk));
    samples(sampler, token);
    ggml_free(ctx);
    CHECK(ggml_vk_sequence_start(only_graph) && ggml_vk_free_memory(&memory));
    FAILS(ggml_vk_sequence_run(only_graph), "memory that the sequence uses has been freed");
    CHECK(ggml_vk_free_device());
}
