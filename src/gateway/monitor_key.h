/* A bucket's key as operators may see it. */
#pragma once

#include "catraca/policy/decision.h"

enum { MASKED_SIZE = sizeof "sha256:0123456789ab" };

/* The value of the key's fact number `part`; or, in `storage`, the start of its SHA-256 where it came from a
 * header, a cookie, the query or the body, and so may be a credential. */
slice key_part_shown(const struct limit *limit, const struct standing *standing, size_t part,
                     char storage[static MASKED_SIZE]);
