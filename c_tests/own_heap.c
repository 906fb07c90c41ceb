// Counts the heap memory that the library itself holds. That of the whole process would not do: a driver may keep a
// little for each device that it has opened.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdint.h>

#include "check.h"
#include "ggml_vk.h"

static long held;

long own_heap_bytes(void) { return __atomic_load_n(&held, __ATOMIC_RELAXED); }

// The sanitiser has a heap of its own, and finds leaks by itself.
#ifndef __SANITIZE_ADDRESS__

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

static struct dl_find_object library;

__attribute__((constructor)) static void find_library(void) { CHECK(_dl_find_object(ggml_vk_init, &library) == 0); }

// A block of ours ends in the complement of its address.
enum { TAG = sizeof(uintptr_t) };

static uintptr_t *tag_of(void *block) { return (uintptr_t *)((char *)block + malloc_usable_size(block) - TAG); }

static void *taken(void *block, void *caller) {
    if (block && library.dlfo_map_start <= caller && caller < library.dlfo_map_end) {
        *tag_of(block) = ~(uintptr_t)block;
        __atomic_fetch_add(&held, malloc_usable_size(block), __ATOMIC_RELAXED);
    }
    return block;
}

static void *returned(void *block) {
    if (block && *tag_of(block) == ~(uintptr_t)block) {
        *tag_of(block) = 0;
        __atomic_fetch_sub(&held, malloc_usable_size(block), __ATOMIC_RELAXED);
    }
    return block;
}

#define CALLER __builtin_return_address(0)

void *malloc(size_t bytes) { return taken(__libc_malloc(bytes + TAG), CALLER); }

void *calloc(size_t items, size_t bytes) { return taken(__libc_calloc(1, items * bytes + TAG), CALLER); }

void *realloc(void *block, size_t bytes) { return taken(__libc_realloc(returned(block), bytes + TAG), CALLER); }

int posix_memalign(void **block, size_t alignment, size_t bytes) {
    return (*block = taken(__libc_memalign(alignment, bytes + TAG), CALLER)) ? 0 : ENOMEM;
}

void free(void *block) { __libc_free(returned(block)); }

#endif
