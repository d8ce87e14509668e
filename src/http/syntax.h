/* The character classes of RFC 9110, for the parsers in this folder.
 * Most bytes are of the common kinds, so they are tested sixteen at a time, in the compiler's own vectors. */
#pragma once

#include "catraca/base/slice.h"

#include <endian.h>

typedef unsigned char lanes __attribute__((vector_size(16)));
typedef signed char lane_marks __attribute__((vector_size(16))); /* what comparing lanes gives */

enum { LANES = sizeof(lanes) };

static inline lanes lanes_at(const char *at)
{
    lanes loaded;
    memcpy(&loaded, at, sizeof loaded);
    return loaded;
}

/* The index of the first marked lane, or LANES. */
static inline size_t first_marked(lane_marks marks)
{
    uint64_t halves[2];
    memcpy(halves, &marks, sizeof halves);
    if (halves[0])
        return (size_t)__builtin_ctzll(le64toh(halves[0])) / 8;
    return halves[1] ? 8 + (size_t)__builtin_ctzll(le64toh(halves[1])) / 8 : LANES;
}

extern const char http_token_marks[256];

/* Each returns the first byte from `at` that is outside its class, or `end`. */

static inline const char *http_skip_token(const char *at, const char *end)
{
    for (; end - at >= LANES; at += LANES) {
        lanes bytes = lanes_at(at);
        size_t run = first_marked(((bytes | 0x20) - 'a' > 'z' - 'a') & (bytes != '-'));
        if (run < LANES) {
            at += run;
            break;
        }
    }
    while (at < end && http_token_marks[(unsigned char)*at] == 't')
        at++;
    return at;
}

static inline const char *http_skip_field_value(const char *at, const char *end)
{
    for (; end - at >= LANES; at += LANES) {
        lanes bytes = lanes_at(at);
        size_t run = first_marked(((bytes < ' ') & (bytes != '\t')) | (bytes == 0x7f));
        if (run < LANES)
            return at + run;
    }
    while (at < end && (((unsigned char)*at >= ' ' && *at != 0x7f) || *at == '\t'))
        at++;
    return at;
}
