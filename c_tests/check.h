// Checks that end the test at the first failure, in any build type.

#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                                \
        }                                                                           \
    } while (0)

// The squared error as a share of the expected values' energy. NaN stays NaN, which fails any comparison.
static inline double relative_error(const void *actual, const void *expected, size_t count) {
    double error = 0, energy = 0;
    for (size_t i = 0; i < count; i++) {
        const double a = ((const float *)actual)[i], e = ((const float *)expected)[i];
        error += (a - e) * (a - e);
        energy += e * e;
    }
    return error / energy;
}

#endif
