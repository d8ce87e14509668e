/* Tables of what arrives on an HTTP/1 connection, and what becomes of it. */
#pragma once

#include "../../fuzz/http1_replay.h"
#include "testing.h"

struct http1_case {
    slice input;
    const char *output; /* the whole messages, as we pass them on */
    int ending;
};

/* clang-format off */
#define BECOMES(input, output) {SLICE_INIT(input), output, REPLAY_CLEAN}
#define UNCHANGED(input) BECOMES(input, input)
#define ENDS_IN(ending, input) {SLICE_INIT(input), "", ending}
/* clang-format on */

/* Tries each input whole, cut in two at every byte, and a byte at a time. `method` is as in struct replay. */
#define assert_cases(method, cases) check_cases(method, cases, COUNT_OF(cases))

void check_cases(slice method, const struct http1_case *cases, size_t count);

/* How requests end that consist of `before`, `count` times `repeated`, and `after`. */
int ending_of_repeated(const char *before, const char *repeated, size_t count, const char *after);
