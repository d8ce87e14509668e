/* Signed JSON Web Tokens (RFC 7519) and the keys that check them (RFC 7517). A key list is a JSON array of
 * JWKs, which threads may share once it is made. */
#pragma once

#include "claims.h"

enum { JWT_MAX_KEYS = 64 };

/* It borrows the token's text. */
struct jwt {
    json_t *header, *claims;
    const struct jwt_algorithm *algorithm;
    slice signed_text, signature;
};

/* False unless it is well formed, with an algorithm that we know. jwt_free follows either way. */
MUST_USE bool jwt_parse(slice text, struct jwt *jwt);
void jwt_free(struct jwt *jwt);

/* Its time, issuer and audience. */
bool jwt_claims_fit(const struct jwt *jwt, const struct jwt_settings *settings, int64_t now);

enum jwt_signature { JWT_SIGNED, JWT_NOT_SIGNED, JWT_UNKNOWN_KEY /* no key has its `kid` */ };

enum jwt_signature jwt_verify(const struct jwt *jwt, const json_t *keys);

/* What caller.id comes from, given the digest of the whole token. */
struct digest jwt_name(const struct jwt *jwt, const struct digest *whole);

/* New references, or NULL. Symmetric keys in a key set are left out unless `is_private`. */
MUST_USE json_t *jwt_keys_from_secret(slice secret);
MUST_USE json_t *jwt_keys_from_set(slice text, bool is_private);
