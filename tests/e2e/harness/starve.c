/* Linked into catraca_starved, to fail the allocations that a scenario chooses: ours, libevent's and
 * jansson's. The scenario steers it through the file that STARVE_FILE names. */
#include <err.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Allocations are numbered from 1. Those from `first` to `last` fail. */
static struct steering {
    _Atomic int64_t made, first, last;
} * steering;

static bool must_fail(void)
{
    int64_t number = ++steering->made;
    return number >= steering->first && number <= steering->last;
}

/* The linker's --wrap gives these their symbols. */
void *real_malloc(size_t size) __asm__("__real_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *real_realloc(void *old, size_t size) __asm__("__real_realloc");
void *starved_malloc(size_t size) __asm__("__wrap_malloc");
void *starved_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void *starved_realloc(void *old, size_t size) __asm__("__wrap_realloc");

void *starved_malloc(size_t size)
{
    return must_fail() ? NULL : real_malloc(size);
}

void *starved_calloc(size_t count, size_t size)
{
    return must_fail() ? NULL : real_calloc(count, size);
}

void *starved_realloc(void *old, size_t size)
{
    return must_fail() ? NULL : real_realloc(old, size);
}

__attribute__((constructor)) static void map_steering(void)
{
    const char *path = getenv("STARVE_FILE");
    int file = path ? open(path, O_RDWR) : -1;
    steering = mmap(NULL, sizeof *steering, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (steering == MAP_FAILED)
        err(EXIT_FAILURE, "STARVE_FILE");
    close(file);
    event_set_mem_functions(starved_malloc, starved_realloc, free);
}
