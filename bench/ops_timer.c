// Preloaded into `test-backend-ops perf` by ops.py, to take a case's time in hundredths of a second.
//
// The program computes a case once, repeats its last node thousands of times in the graph, and then computes that graph
// for a second. This times the same graph with only as many repeats as fill a few milliseconds, and prints the result.
// Many processes can prepare their cases at once: they take turns to time, by the lock on the file $OPS_TIMER_TURN.
// Without that variable, it only prints which cases the back end accepts.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "ggml-backend.h"
#include "ggml-impl.h"

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static const double SHORTEST_PASS = 0.004, LONG_PASS = 0.05;
static const int MICROSECONDS_BETWEEN_TURNS = 100000;
// A card lowers its clock when it has been idle for some seconds, and needs a while to raise it.
static const double LONGEST_IDLE = 2, WAKING = 0.5;
static const size_t LONG_UPLOAD = 16 << 20;
static const int64_t QUANTISED_VALUES = 1 << 16;

__attribute__((constructor)) static void print_at_once(void) { setlinebuf(stdout); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static double time_pass(ggml_backend_t backend, struct ggml_cgraph *graph) {
    const double start = now();
    GGML_ASSERT(REAL(ggml_backend_graph_compute)(backend, graph) == GGML_STATUS_SUCCESS);
    return now() - start;
}

static int lock_turn(int how) {
    const int turn = open(getenv("OPS_TIMER_TURN"), O_RDWR);
    GGML_ASSERT(turn >= 0 && flock(turn, how) == 0);
    return turn;
}

// The file holds the time at which the last turn ended.
static int take_turn(ggml_backend_t backend, struct ggml_cgraph *graph) {
    const int turn = lock_turn(LOCK_EX);
    double last;
    if (pread(turn, &last, sizeof last, 0) != sizeof last || now() - last > LONGEST_IDLE) {
        for (double busy = 0; busy < WAKING;) busy += time_pass(backend, graph);
    }
    return turn;
}

static void end_turn(int turn) {
    const double last = now();
    GGML_ASSERT(pwrite(turn, &last, sizeof last, 0) == sizeof last);
    close(turn);
}

static double fastest_pass(ggml_backend_t backend, struct ggml_cgraph *graph, double fastest, int passes) {
    while (passes-- > 0 && fastest < LONG_PASS) fastest = fmin(fastest, time_pass(backend, graph));
    return fastest;
}

static void time_case(ggml_backend_t backend, struct ggml_cgraph *graph, int nodes_before) {
    const int all_repeats = graph->n_nodes - nodes_before;
    graph->n_nodes = nodes_before + 1;
    int turn = take_turn(backend, graph), repeats = 0;
    double first, later;
    do {
        repeats = MIN(MAX(4 * repeats, 2), all_repeats);
        graph->n_nodes = nodes_before + repeats;
        first = time_pass(backend, graph);
        later = time_pass(backend, graph);
        if (later >= SHORTEST_PASS) later = fastest_pass(backend, graph, later, 1);
    } while (later < SHORTEST_PASS && repeats < all_repeats);
    end_turn(turn);

    // Another process's set-up may use the card for all of one turn, but hardly ever for two.
    usleep(MICROSECONDS_BETWEEN_TURNS);
    turn = take_turn(backend, graph);
    later = fastest_pass(backend, graph, later, 2);
    if (repeats < all_repeats) {
        // A new graph of about the same size tells what a first pass takes for each repeat, once memory is allocated.
        graph->n_nodes--;
        const double each = fmin(first / repeats, time_pass(backend, graph) / (repeats - 1));
        first += each * (all_repeats - repeats);
    }
    end_turn(turn);
    printf("timed: %d %g %g\n", all_repeats, first / all_repeats, later / repeats);
}

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    static int warmed_nodes;
    if (!warmed_nodes) {
        warmed_nodes = graph->n_nodes;
        return REAL(ggml_backend_graph_compute)(backend, graph);
    }
    time_case(backend, graph, warmed_nodes - 1);
    warmed_nodes = 0;
    return GGML_STATUS_SUCCESS;
}

// A long upload would share the card with every pass of another process's turn.
void ggml_backend_tensor_set(struct ggml_tensor *tensor, const void *data, size_t offset, size_t bytes) {
    const int turn = bytes >= LONG_UPLOAD ? lock_turn(LOCK_SH) : -1;
    REAL(ggml_backend_tensor_set)(tensor, data, offset, bytes);
    if (turn >= 0) close(turn);
}

// Ends the program's own loop after one round.
int64_t ggml_time_us(void) {
    static int64_t time;
    return time += 1000000;
}

bool ggml_backend_supports_op(ggml_backend_t backend, const struct ggml_tensor *node) {
    const bool accepted = REAL(ggml_backend_supports_op)(backend, node);
    if (getenv("OPS_TIMER_TURN")) return accepted;
    if (accepted) puts("accepted:");
    return false;
}

// Some types take minutes to quantise, so the first rows stand for all.
size_t ggml_quantize_chunk(enum ggml_type type, const float *values, void *tensor, int64_t start, int64_t rows,
                           int64_t columns, const float *importance) {
    const int64_t first_rows = MIN(rows, 1 + QUANTISED_VALUES / columns);
    const size_t row_bytes = ggml_row_size(type, columns), bytes = rows * row_bytes;
    const size_t period = REAL(ggml_quantize_chunk)(type, values, tensor, start, first_rows, columns, importance);
    char *chunk = (char *)tensor + start / columns * row_bytes;
    for (size_t done = period; done < bytes; done += period) memcpy(chunk + done, chunk, MIN(period, bytes - done));
    return bytes;
}
