/* The keys that check JWT signatures (RFC 7517), decoded once. A set never changes, so threads may share it.
 */
#pragma once

#include "claims.h"

enum { KEY_SET_MAX_KEYS = 64, KEY_SET_MAX_BYTES = 1 << 20, SIGNATURE_MAX = 2048 };

struct key_set;

/* Both return one reference, or NULL. */
MUST_USE struct key_set *key_set_from_secret(slice secret);

/* Leaves out the keys that cannot check a signature, and the symmetric ones unless `is_private`. */
MUST_USE struct key_set *key_set_parse(slice text, bool is_private);

/* Both accept NULL. */
struct key_set *key_set_retain(struct key_set *set);
void key_set_release(struct key_set *set);

size_t key_set_size(const struct key_set *set);
bool key_set_equal(const struct key_set *a, const struct key_set *b);

struct signing_algorithm;

/* By its name in a JWT's header; NULL for `none`, as for any other that we do not know. */
const struct signing_algorithm *signing_algorithm_named(slice name);

/* Whether the holder of one signature may be able to spell another. */
bool signing_algorithm_is_malleable(const struct signing_algorithm *algorithm);

struct signature {
    const struct signing_algorithm *algorithm;
    const json_t *key_id; /* or NULL */
    slice signed_text;
    size_t length;
    uint8_t bytes[SIGNATURE_MAX];
};

enum signature_outcome { SIGNATURE_GOOD, SIGNATURE_BAD, SIGNATURE_UNKNOWN_KEY /* no key has its id */ };

enum signature_outcome key_set_verify(const struct key_set *set, const struct signature *signature);
