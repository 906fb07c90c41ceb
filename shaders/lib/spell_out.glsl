// Calls `function` with each number below `count`, at most 16. A long loop is not always unrolled in time, and then the
// matrices that it indexes end up in memory.
#define SPELL_OUT(function, count) \
    SPELL_FOUR(function, count, 0) SPELL_FOUR(function, count, 4) \
    SPELL_FOUR(function, count, 8) SPELL_FOUR(function, count, 12)
#define SPELL_FOUR(function, count, first) \
    if (first < count) function(first); \
    if (first + 1 < count) function(first + 1); \
    if (first + 2 < count) function(first + 2); \
    if (first + 3 < count) function(first + 3);
