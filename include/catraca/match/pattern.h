/* Path patterns: literal segments, `{name}` for one segment, and a final `**`. */
#pragma once

#include "catraca/match/facts.h"

struct pattern {
    slice text; /* as written: the `route` fact */
    const struct pattern_segment *segments;
    size_t segment_count;
    bool open_ended;
};

/* The pattern lives in `arena`. On NULL, `error` says why. */
MUST_USE const struct pattern *pattern_compile(struct arena *arena, slice text, const char **error);
bool pattern_matches(const struct pattern *pattern, const struct facts *facts);

/* The segment that `{name}` took in a path that matches, or SLICE_NONE. */
slice pattern_capture(const struct pattern *pattern, const struct facts *facts, slice name);
