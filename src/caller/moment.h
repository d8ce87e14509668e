/* Times as the registry's users write them, and as its records hold them. */
#pragma once

#include "claims.h"

/* Null or `never` (both NEVER), Unix seconds, a date, an RFC 3339 time, or a duration from `now`. */
MUST_USE bool moment_parse(const json_t *value, int64_t now, int64_t *moment);

/* RFC 3339 in UTC, or null for NEVER. A new reference; NULL when memory is out. */
MUST_USE json_t *moment_to_json(int64_t moment);
