// A ggml whose back-end table has grown is refused, by a message that names its version.

#include <string.h>

#include "check.h"
#include "ggml-vulkan.h"
#include "ggml_vk.h"

ggml_backend_reg_t ggml_backend_init(void);
int ggml_backend_score(void);

// Takes the place of ggml's own, and finds the device one slot later.
ggml_backend_dev_t ggml_backend_get_device(ggml_backend_t backend) { return ((ggml_backend_dev_t *)backend)[18]; }

static void count_refusals(int level, const char *text, void *count) {
    *(int *)count += level == 4 && strstr(text, ggml_version()) && strstr(text, "backend: 17");
}

int main(void) {
    int refusals = 0;
    ggml_vk_set_log_callback(count_refusals, &refusals);
    CHECK(ggml_backend_score() == 0 && !ggml_backend_init() && !ggml_backend_vk_reg() && !ggml_backend_vk_init(0));
    CHECK(refusals == 4);
}
