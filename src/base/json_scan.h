/* What the JSON readers and the writer share: scanning strings, UTF-8, and the steps of a pointer. */
#pragma once

#include "catraca/base/slice.h"

#include <endian.h>

#define UTF8_REPLACEMENT "\xEF\xBF\xBD"

static inline bool is_json_space(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

/* The first quote, backslash, control character or byte above `highest`, or `end`. Long strings are most of a
 * large body, so it looks at 16 bytes at a time. */
static inline const char *json_scan_up_to(const char *at, const char *end, unsigned char highest)
{
    typedef unsigned char lanes __attribute__((vector_size(16)));
    for (; end - at >= (ptrdiff_t)sizeof(lanes); at += sizeof(lanes)) {
        lanes bytes;
        memcpy(&bytes, at, sizeof bytes);
        lanes hits = (lanes)((bytes == '"') | (bytes == '\\') | (bytes < ' ') | (bytes > highest));
        uint64_t halves[2];
        memcpy(halves, &hits, sizeof halves);
        if (halves[0])
            return at + __builtin_ctzll(le64toh(halves[0])) / 8;
        if (halves[1])
            return at + 8 + __builtin_ctzll(le64toh(halves[1])) / 8;
    }
    while (at < end && *at != '"' && *at != '\\' && (unsigned char)*at >= ' ' &&
           (unsigned char)*at <= highest)
        at++;
    return at;
}

static inline const char *json_scan_plain(const char *at, const char *end)
{
    return json_scan_up_to(at, end, 0xFF);
}

/* Takes one character from `text`, which is not empty. For bytes that are not UTF-8 it returns U+FFFD, and
 * takes as many as the WHATWG decoder does. */
slice utf8_take(slice *text);

/* Takes the first step, still escaped, from a pointer that is not empty. */
slice json_pointer_take(slice *pointer);
bool json_step_is_name(slice step, slice name_span);

/* The array index that a step stands for, or -1. */
int64_t json_step_index(slice step);
