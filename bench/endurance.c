// What a program that runs llama.cpp on Vulkan0 for a long time relies on. `bench/endurance` builds and runs it.

#include <malloc.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <llama.h>

#include "../c_tests/check.h"

enum { MOST_BATCH = 512, CHECKPOINTS = 10 };

static const double MIB = 1 << 20;
static ggml_backend_dev_t devices[2];
static struct llama_model *model;
static struct llama_context *context;
static struct llama_batch_ext *batch;
static llama_pos depth;
static int compilations;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

// The seconds since the last call.
static double lap(void) {
    static double last;
    const double before = last;
    last = now();
    return last - before;
}

static void log_errors(enum ggml_log_level level, const char *text, void *user_data) {
    (void)user_data;
    compilations += strstr(text, "ggml-vk: compiling") != NULL;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

static void open_context(uint32_t cells) {
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = cells;
    parameters.n_batch = parameters.n_ubatch = MOST_BATCH;
    parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    CHECK(context = llama_init_from_model(model, parameters));
    batch = llama_batch_ext_init(context);
    depth = 0;
}

static int vocabulary(void) { return llama_vocab_n_tokens(llama_model_get_vocab(model)); }

static void start_tokens(int count) {
    llama_batch_ext_clear(batch);
    for (int index = 0; index < count; index++, depth++) {
        CHECK(llama_batch_ext_add_token(batch, 0, rand() % vocabulary()) == index);
        CHECK(llama_batch_ext_set_pos(batch, index, &depth));
    }
    CHECK(llama_batch_ext_set_output_logits(batch, count - 1, true));
    CHECK(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0);
}

// The logits after `count` more random tokens.
static const float *decode(int count) {
    start_tokens(count);
    const float *logits = llama_get_logits_ith(context, -1);
    CHECK(logits && isfinite(logits[0]) && logits[0] != logits[1]);
    return logits;
}

static void rewind_to(llama_pos kept) {
    CHECK(llama_memory_seq_rm(llama_get_memory(context), 0, kept, -1));
    depth = kept;
}

static bool time_start(int prompt) {
    open_context(prompt + 1);
    printf("context %.3f s, ", lap());
    decode(prompt);
    printf("%d tokens %.3f s, ", prompt, lap());
    decode(1);
    printf("one more %.3f s\n", lap());
    return true;
}

// After one prompt and one token, prompts of every length, each at a random depth.
static bool count_compilations(int cells) {
    open_context(cells + MOST_BATCH);
    decode(2);
    decode(1);
    const int at_first = compilations;
    for (int size = 1; size <= MOST_BATCH; size++) {
        if (depth > cells) rewind_to(rand() % cells >> rand() % 8);
        decode(size);
    }
    printf("%d of %d later prompts compiled\n", compilations - at_first, MOST_BATCH);
    return at_first > 0 && compilations == at_first;
}

static double resident_mib(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%*d %ld", &pages) == 1 && fclose(file) == 0);
    return pages * sysconf(_SC_PAGESIZE) / MIB;
}

// Shows a leak that still fits into pages which are resident already.
static double heap_mib(void) { return (mallinfo2().uordblks + mallinfo2().hblkhd) / MIB; }

// Other processes count too.
static double video_mib(void) {
    size_t free, total;
    ggml_backend_dev_memory(devices[0], &free, &total);
    return (total - free) / MIB;
}

// Chats of random turns, each cut back to a random depth when it nearly fills the context.
static bool watch_memory(int tokens) {
    const int cells = tokens / 12 + MOST_BATCH;
    open_context(cells);
    printf("| tokens | batches | seconds | resident MiB | video MiB | heap MiB |\n|---|---|---|---|---|---|\n");
    double host[CHECKPOINTS], video[CHECKPOINTS];
    const double start = now();
    for (int point = 0, done = 0, batches = 0; point < CHECKPOINTS; point++) {
        for (; done < (point + 1) * (tokens / CHECKPOINTS); batches++) {
            const int size = rand() % 2 ? 1 : 1 + rand() % (MOST_BATCH >> rand() % 8);
            if (depth + size > cells) rewind_to(rand() % (cells - size + 1));
            decode(size);
            done += size;
        }
        host[point] = resident_mib(), video[point] = video_mib();
        printf("| %d | %d | %.1f ", done, batches, now() - start);
        printf("| %.1f | %.1f | %.1f |\n", host[point], video[point], heap_mib());
    }
    // The first half meets most kernels, and fills the caches.
    const int half = CHECKPOINTS / 2 - 1, last = CHECKPOINTS - 1;
    return host[last] < 1.01 * host[half] && video[last] < 1.01 * video[half];
}

// FNV-1a of every logit of a short chat, whose batches reach each kind of kernel.
static uint64_t hash_of_a_chat(void) {
    static const int turns[] = {300, 2, 3, 4, 8, 24, 40};
    uint64_t hash = 0xcbf29ce484222325;
    srand(1);
    rewind_to(0);
    for (int step = 0; step < 9 * (int)(sizeof turns / sizeof *turns); step++) {
        const float *logits = decode(step % 9 ? 1 : turns[step / 9]);
        for (int token = 0, count = vocabulary(); token < count; token++) {
            uint32_t bits;
            memcpy(&bits, &logits[token], sizeof bits);
            hash = (hash ^ bits) * 0x100000001b3;
        }
    }
    return hash;
}

static bool compare_bits(int chats) {
    open_context(MOST_BATCH);
    const uint64_t first = hash_of_a_chat();
    int same = 1;
    lap();
    for (int chat = 1; chat < chats; chat++) same += hash_of_a_chat() == first;
    printf("%.3f s a chat; %d of %d gave %016llx\n", lap() / (chats - 1), same, chats, (unsigned long long)first);
    return same == chats;
}

// Under GGML_VK_DISABLE_REPLAY, the time to start a token is that of reading, planning and recording its graph.
static bool time_planning(int tokens) {
    open_context(tokens);
    double best = INFINITY;
    for (int token = 0; token < tokens; token++) {
        lap();
        start_tokens(1);
        best = fmin(best, lap());
        llama_synchronize(context);
    }
    printf("%d layers planned in %.3f ms\n", llama_model_n_layer(model), best * 1e3);
    return true;
}

static const struct check {
    const char *name;
    bool (*run)(int count);
} checks[] = {{"start", time_start},   {"lengths", count_compilations}, {"memory", watch_memory},
              {"bits", compare_bits}, {"plan", time_planning}};

static const struct check *check_named(const char *name) {
    for (size_t index = 0; index < sizeof checks / sizeof *checks; index++) {
        if (strcmp(name, checks[index].name) == 0) return &checks[index];
    }
    return NULL;
}

int main(int argc, char **argv) {
    bool understood = argc >= 4 && argc % 2 == 0, passed = true;
    for (int at = 2; understood && at < argc; at += 2) understood = check_named(argv[at]) && atoi(argv[at + 1]) >= 2;
    if (!understood) {
        fprintf(stderr,
                "usage: %s MODEL {start TOKENS | lengths CELLS | memory TOKENS | bits CHATS | plan TOKENS}...\n",
                argv[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);

    lap();
    llama_log_set(log_errors, NULL);
    ggml_backend_load_all();
    CHECK(devices[0] = ggml_backend_dev_by_name("Vulkan0"));
    printf("devices %.3f s, ", lap());
    struct llama_model_params parameters = llama_model_default_params();
    parameters.devices = devices;
    parameters.n_gpu_layers = -1;
    CHECK(model = llama_model_load_from_file(argv[1], parameters));
    printf("model %.3f s\n", lap());

    for (int at = 2; at < argc; at += 2) {
        passed &= check_named(argv[at])->run(atoi(argv[at + 1]));
        llama_batch_ext_free(batch);
        llama_free(context);
    }
    llama_model_free(model);
    CHECK(passed);
}
