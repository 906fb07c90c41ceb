// Preloaded into test-backend-ops, writes each node that it asks about, and then its sources, to $SEEDS.

#include <stdio.h>
#include <stdlib.h>

#include "ggml-backend.h"

static void save(FILE *file, const struct ggml_tensor *tensor) {
    struct ggml_tensor copy = *tensor;
    copy.extra = (void *)(tensor->view_src ? tensor->view_src : tensor); // Its owner, to tell which share memory.
    fwrite(&copy, sizeof copy, 1, file);
}

bool ggml_backend_supports_op(ggml_backend_t backend, const struct ggml_tensor *node) {
    static FILE *file;
    if (!file) file = fopen(getenv("SEEDS"), "wb");
    save(file, node);
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        if (node->src[i]) save(file, node->src[i]);
    }
    return backend != NULL;
}
