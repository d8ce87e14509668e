/* Picks a request's credential, in one spelling however it was sent, and names it. */
#pragma once

#include "catraca/caller/callers.h"

enum {
    CALLER_ID_BYTES = 16,
    CALLER_ID_LENGTH = 2 * CALLER_ID_BYTES,
    CREDENTIAL_MAX = 16 * 1024, /* a longer one is invalid without a lookup */
};

/* Sets the query's kind and credential, which lives in the request or the arena, and returns CALLER_NEW.
 * Any other status is final. */
enum caller_status credential_find(struct caller_query *query, const struct http_headers *headers);

/* In any letter case, and with `_` for `-`, as CGI and its heirs read them. */
bool same_header_name(slice a, slice b);

/* caller.id: the first half of the digest, in hex, with a NUL. */
void credential_id(const struct digest *digest, char id[static CALLER_ID_LENGTH + 1]);
