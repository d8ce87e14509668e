/* Signed JSON Web Tokens (RFC 7519). */
#pragma once

#include "key_set.h"

/* It borrows the token's text. */
struct jwt {
    json_t *header, *claims;
    struct signature signature;
};

/* False unless it is well formed, with an algorithm that we know; errno is then ENOMEM if it could not tell.
 * jwt_free follows either way. */
MUST_USE bool jwt_parse(slice text, struct jwt *jwt);
void jwt_free(struct jwt *jwt);

/* Its time, issuer and audience. */
bool jwt_claims_fit(const struct jwt *jwt, const struct jwt_settings *settings, int64_t now);

/* What caller.id comes from, given the digest of the whole token: nothing that its holder can vary. */
struct digest jwt_name(const struct jwt *jwt, const struct digest *whole);
