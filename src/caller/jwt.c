#include "jwt.h"

#include "catraca/base/json_span.h"

#include <jose/b64.h>
#include <jose/jws.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <sodium.h>
#include <stdlib.h>

enum { SMALLEST_HMAC_BLOCK = 64, LARGEST_EDDSA_SIGNATURE = 114 };

/* The key decides what may be used with it, so that a public key never serves as an HMAC secret. */
struct jwt_algorithm {
    const char *name, *key_type, *curve;
    bool malleable; /* whoever holds a signature may be able to spell another */
};

static const struct jwt_algorithm algorithms[] = {
    {"HS256", "oct", NULL, false},        {"HS384", "oct", NULL, false},    {"HS512", "oct", NULL, false},
    {"RS256", "RSA", NULL, false},        {"RS384", "RSA", NULL, false},    {"RS512", "RSA", NULL, false},
    {"PS256", "RSA", NULL, true},         {"PS384", "RSA", NULL, true},     {"PS512", "RSA", NULL, true},
    {"ES256", "EC", "P-256", true},       {"ES384", "EC", "P-384", true},   {"ES512", "EC", "P-521", true},
    {"Ed25519", "OKP", "Ed25519", false}, {"Ed448", "OKP", "Ed448", false}, {"EdDSA", "OKP", NULL, false},
};

static bool member_is(const json_t *object, const char *name, const char *text)
{
    return slice_equal(slice_of_json(json_object_get(object, name)), slice_of(text));
}

/* Strict, down to the spare bits of the last character: a signature has one spelling. */
static bool decode(slice text, uint8_t *bytes, size_t room, size_t *length)
{
    return text.length && sodium_base642bin(bytes, room, text.data, text.length, NULL, length, NULL,
                                            sodium_base64_VARIANT_URLSAFE_NO_PADDING) == 0;
}

static json_t *decode_json(slice text)
{
    uint8_t bytes[CREDENTIAL_MAX];
    size_t length;
    if (!decode(text, bytes, sizeof bytes, &length))
        return NULL;
    return json_loadb((const char *)bytes, length, JSON_REJECT_DUPLICATES, NULL);
}

bool jwt_parse(slice text, struct jwt *jwt)
{
    *jwt = (struct jwt){.signature = text};
    slice header = slice_cut(&jwt->signature, '.'), claims = slice_cut(&jwt->signature, '.');
    uint8_t signature[2048];
    size_t length;
    if (!decode(jwt->signature, signature, sizeof signature, &length) || !(jwt->header = decode_json(header)))
        return false;
    jwt->signed_text = slice_first(text, header.length + 1 + claims.length);
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        if (member_is(jwt->header, "alg", algorithms[i].name))
            jwt->algorithm = &algorithms[i];
    if (!jwt->algorithm || json_object_get(jwt->header, "crit"))
        return false;
    jwt->claims = decode_json(claims);
    return json_is_object(jwt->claims);
}

void jwt_free(struct jwt *jwt)
{
    json_decref(jwt->header);
    json_decref(jwt->claims);
}

static bool names_audience(const json_t *claim, slice audience)
{
    for (size_t i = 0; i < json_array_size(claim); i++)
        if (slice_equal(slice_of_json(json_array_get(claim, i)), audience))
            return true;
    return slice_equal(slice_of_json(claim), audience);
}

bool jwt_claims_fit(const struct jwt *jwt, const struct jwt_settings *settings, int64_t now)
{
    bool addressed = settings->audience_count == 0;
    for (size_t i = 0; i < settings->audience_count; i++)
        addressed |= names_audience(json_object_get(jwt->claims, "aud"), settings->audiences[i]);
    return addressed && claims_hold(jwt->claims, now) &&
           (!settings->issuer.data || member_is(jwt->claims, "iss", settings->issuer.data));
}

/* libjose has no EdDSA. */
static bool verify_eddsa(const struct jwt *jwt, const json_t *key)
{
    int type = member_is(key, "crv", "Ed25519") ? EVP_PKEY_ED25519 : EVP_PKEY_ED448;
    uint8_t point[64], signature[LARGEST_EDDSA_SIGNATURE];
    size_t point_length, signature_length;
    if (!decode(slice_of_json(json_object_get(key, "x")), point, sizeof point, &point_length) ||
        !decode(jwt->signature, signature, sizeof signature, &signature_length))
        return false;
    EVP_PKEY *public_key = EVP_PKEY_new_raw_public_key(type, NULL, point, point_length);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool verified = public_key && context &&
                    EVP_DigestVerifyInit(context, NULL, NULL, NULL, public_key) == 1 &&
                    EVP_DigestVerify(context, signature, signature_length,
                                     (const uint8_t *)jwt->signed_text.data, jwt->signed_text.length) == 1;
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(public_key);
    return verified;
}

static bool verify_with_jose(const struct jwt *jwt, const json_t *key)
{
    slice payload = jwt->signed_text, header = slice_cut(&payload, '.');
    json_t *jws =
        json_pack("{s:s%,s:s%,s:s%}", "protected", header.data, header.length, "payload", payload.data,
                  payload.length, "signature", jwt->signature.data, jwt->signature.length);
    jose_cfg_t *quiet = jose_cfg();
    if (quiet)
        jose_cfg_set_err_func(quiet, NULL, NULL);
    bool verified = jws && quiet && jose_jws_ver(quiet, jws, NULL, key, false);
    if (quiet)
        jose_cfg_decref(quiet);
    json_decref(jws);
    return verified;
}

static bool key_fits(const json_t *key, const struct jwt_algorithm *algorithm)
{
    return member_is(key, "kty", algorithm->key_type) &&
           (!algorithm->curve || member_is(key, "crv", algorithm->curve)) &&
           (!json_object_get(key, "alg") || member_is(key, "alg", algorithm->name));
}

enum jwt_signature jwt_verify(const struct jwt *jwt, const json_t *keys)
{
    const json_t *wanted = json_object_get(jwt->header, "kid");
    enum jwt_signature outcome = wanted ? JWT_UNKNOWN_KEY : JWT_NOT_SIGNED;
    for (size_t i = 0; i < json_array_size(keys) && outcome != JWT_SIGNED; i++) {
        const json_t *key = json_array_get(keys, i), *id = json_object_get(key, "kid");
        if (wanted && id && !json_equal(wanted, id))
            continue;
        bool verified = key_fits(key, jwt->algorithm) &&
                        (member_is(key, "kty", "OKP") ? verify_eddsa(jwt, key) : verify_with_jose(jwt, key));
        outcome = verified ? JWT_SIGNED : JWT_NOT_SIGNED;
    }
    ERR_clear_error(); /* or a TLS stream on this thread would take a bad signature for its own error */
    return outcome;
}

struct digest jwt_name(const struct jwt *jwt, const struct digest *whole)
{
    return jwt->algorithm->malleable ? digest_of(jwt->signed_text) : *whole;
}

json_t *jwt_keys_from_secret(slice secret)
{
    /* HMAC pads its key with zeros, so doing that here changes no signature. libjose would refuse a secret
     * shorter than the hash, which is for the issuer to choose. */
    uint8_t padded[SMALLEST_HMAC_BLOCK] = {0};
    if (secret.length < sizeof padded) {
        slice_put((char *)padded, secret);
        secret = (slice){(const char *)padded, sizeof padded};
    }
    return json_pack("[{s:s,s:o}]", "kty", "oct", "k", jose_b64_enc(secret.data, secret.length));
}

json_t *jwt_keys_from_set(slice text, bool is_private)
{
    if (slice_starts_with(text, SLICE(UTF8_BOM)))
        text = slice_skip(text, strlen(UTF8_BOM));
    json_t *set = json_loadb(text.data, text.length, 0, NULL), *listed = json_object_get(set, "keys");
    json_t *keys = json_is_array(listed) ? json_array() : NULL;
    for (size_t i = 0; keys && i < json_array_size(listed); i++) {
        json_t *key = json_array_get(listed, i);
        bool signs = !json_object_get(key, "use") || member_is(key, "use", "sig");
        if (!json_is_object(key) || !signs || (!is_private && member_is(key, "kty", "oct")))
            continue;
        if (json_array_size(keys) == JWT_MAX_KEYS || json_array_append(keys, key) != 0) {
            json_decref(keys);
            keys = NULL;
        }
    }
    json_decref(set);
    return keys;
}
