/* Reads the target of an admin request. Unlike the proxy's paths, these keep their letter case, since they
 * name limits and tokens. What is decoded lives in `arena`, and ends in NUL. */
#pragma once

#include "catraca/match/facts.h"

enum { TARGET_MAX_CAPTURES = 2, TARGET_MAX_PARAMETERS = 64 };

struct target {
    slice captures[TARGET_MAX_CAPTURES];
    struct attribute parameters[TARGET_MAX_PARAMETERS];
    size_t parameter_count;
};

/* Whether the path of `text` fits `pattern`, such as `/v1/tokens/{id}`. */
bool target_matches(slice text, const char *pattern);

/* Decodes the captures and the query of a target that fits. On false, `error` says why, or is SLICE_NONE when
 * memory is out. */
MUST_USE bool target_parse(struct target *target, slice text, const char *pattern, struct arena *arena,
                           slice *error);

/* The value of a query parameter, or SLICE_NONE. */
slice target_parameter(const struct target *target, slice name);
