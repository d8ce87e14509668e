/* What callers sent, as operators may see it. What may be a credential is masked: the start of its SHA-256,
 * in `storage`, stands for it. */
#pragma once

#include "catraca/policy/decision.h"

enum { MASKED_SIZE = sizeof "sha256:0123456789ab", TOKEN_LIKE_LENGTH = 32 };

/* A segment of a path is masked from TOKEN_LIKE_LENGTH bytes on, unless it is a UUID. */
slice segment_shown(slice segment, char storage[static MASKED_SIZE]);

/* The value of the key's fact number `part`. Those of headers, cookies, the query and the body are masked. */
slice key_part_shown(const struct limit *limit, const struct standing *standing, size_t part,
                     char storage[static MASKED_SIZE]);
