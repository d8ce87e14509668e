/* A verdict on a PROXY header never changes as more bytes arrive, comes within the bound, and needs no byte
 * after the header. The address that it names is read the same from a version 1 line. */
#include "catraca/net/proxy_protocol.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct reading {
    enum proxy_progress progress;
    size_t length;
    struct ip source;
};

static void require(bool condition)
{
    if (!condition)
        abort();
}

/* From a copy of just that size, so that reading past it is seen. */
static struct reading read_header(const void *data, size_t size)
{
    struct reading reading = {0};
    char *copy = malloc(size ? size : 1);
    slice_put(copy, (slice){data, size});
    reading.progress = proxy_parse((slice){copy, size}, &reading.length, &reading.source);
    free(copy);
    return reading;
}

static bool is_same(const struct ip *a, const struct ip *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static void require_same_in_text(const struct ip *source)
{
    char storage[IP_TEXT_SIZE], line[128];
    const char *address = ip_format(source, storage).data;
    int size =
        snprintf(line, sizeof line, "PROXY TCP%d %s %s 1 2\r\n", ip_is_v4(source) ? 4 : 6, address, address);
    struct reading again = read_header(line, (size_t)size);
    require(again.progress == PROXY_DONE && is_same(&again.source, source));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reading whole = read_header(data, size), part;
    size_t cut = 0;
    while ((part = read_header(data, cut)).progress == PROXY_MORE && cut < size)
        cut++;
    require(part.progress == whole.progress && is_same(&part.source, &whole.source));
    require(cut <= PROXY_MAX_HEADER);
    if (whole.progress != PROXY_DONE) {
        require(is_same(&whole.source, &(struct ip){0}));
        return 0;
    }
    require(cut == whole.length && part.length == whole.length);
    require_same_in_text(&whole.source);
    return 0;
}
