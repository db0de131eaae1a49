// Counts allocation calls, and forwards each to the next allocator in the symbol lookup order.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

// The allocation count and the allocated bytes. The trial's main thread looks up this symbol by name.
uint64_t runoff_allocated[2];

// The main thread handles requests and reads the counters, which is not part of the job.
static __thread int is_main;
static __thread int is_looking_up;

__attribute__((constructor)) static void mark_main_thread(void) { is_main = 1; }

// In older C libraries dlsym allocates, and tolerates a failure, so a recursive call returns `on_error`.
#define COUNTED(name, bytes, on_error, ...)                                \
    static __typeof__(name) *next;                                         \
    if (!next) {                                                           \
        if (is_looking_up) return on_error;                                \
        is_looking_up = 1;                                                 \
        next = dlsym(RTLD_NEXT, #name);                                    \
        is_looking_up = 0;                                                 \
    }                                                                      \
    if (!is_main) {                                                        \
        __atomic_fetch_add(&runoff_allocated[0], 1, __ATOMIC_RELAXED);     \
        __atomic_fetch_add(&runoff_allocated[1], bytes, __ATOMIC_RELAXED); \
    }                                                                      \
    return next(__VA_ARGS__)

void *malloc(size_t size) { COUNTED(malloc, size, NULL, size); }
void *calloc(size_t count, size_t size) { COUNTED(calloc, count * size, NULL, count, size); }
void *realloc(void *pointer, size_t size) { COUNTED(realloc, size, NULL, pointer, size); }
void *aligned_alloc(size_t align, size_t size) { COUNTED(aligned_alloc, size, NULL, align, size); }
int posix_memalign(void **result, size_t align, size_t size) { COUNTED(posix_memalign, size, 1, result, align, size); }
