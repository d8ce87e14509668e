/* Tells quickly how much a member matters, by its name. Every spelling that json_span_resembles takes for a
 * name matters at least as much as that name; by chance, so do a few other names. */
#pragma once

#include "catraca/base/slice.h"

enum json_interest {
    JSON_IGNORED,
    JSON_ENTERED, /* only the members inside it may matter */
    JSON_WANTED,
};

enum {
    JSON_SIEVE_PREFIX = 8, /* names are told apart by this many of their first bytes */
    JSON_SIEVE_BITS = 9,   /* of their hashes */
};

/* Zeroed, it has no names. */
struct json_sieve {
    uint8_t interests[1 << JSON_SIEVE_BITS];
};

/* `name` is ASCII. */
void json_sieve_add(struct json_sieve *sieve, slice name, enum json_interest interest);

/* `name` is as written, between its quotes. JSON_SIEVE_PREFIX bytes are read, even if it is shorter. */
enum json_interest json_sieve_test(const struct json_sieve *sieve, slice name);
