// Checks that a call fails, and says why in both the log and ggml_vk_last_error. The test first calls
// ggml_vk_set_log_callback(keep_errors, logged).

#ifndef FAILS_H
#define FAILS_H

#include <string.h>

#include "check.h"
#include "ggml_vk.h"

static char logged[1024];

static void keep_errors(int level, const char *text, void *user_data) {
    if (level == 4) snprintf(user_data, sizeof logged, "%s", text);
}

#define FAILS(call, message)                                                     \
    do {                                                                         \
        logged[0] = 0;                                                           \
        CHECK(!(call));                                                          \
        fputs(logged, stdout);                                                   \
        CHECK(strstr(logged, message) && strstr(ggml_vk_last_error(), message)); \
    } while (0)

#endif
