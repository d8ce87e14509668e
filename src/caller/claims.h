/* A JSON object of claims, as a JWT or an introspection answer has, turned into a verdict. */
#pragma once

#include "verdict.h"

#include <jansson.h>

enum { CLAIMS_MAX = 128 }; /* a credential with more is invalid */

/* Borrowed; SLICE_NONE unless it is a string. */
static inline slice slice_of_json(const json_t *value)
{
    return (slice){json_string_value(value), json_string_length(value)};
}

static inline bool claim_is(const json_t *claims, const char *name, const char *text)
{
    return slice_equal(slice_of_json(json_object_get(claims, name)), slice_of(text));
}

/* Whether they are few enough, and `now` is between `nbf` and `exp`. */
bool claims_hold(const json_t *claims, int64_t now);

/* A valid verdict, for claims that hold. It ends at `exp`, and `sub` is its user. */
MUST_USE struct verdict *claims_verdict(json_t *claims, const struct digest *named_by);

/* A string, number or boolean as text, or a list of them with spaces between; otherwise SLICE_NONE.
 * It lives in the value or the arena. `failed` is set when memory is out. */
slice claim_text(const json_t *value, struct arena *arena, bool *failed);
