/* OpenSSL 3's EVP digests allocate on every use; its older SHA-256 calls run the same assembly and do not. */
#define OPENSSL_API_COMPAT 10101

#include "catraca/base/digest.h"

#include <openssl/sha.h>
#include <sodium.h>

static uint8_t hash_key[crypto_shorthash_KEYBYTES];

__attribute__((constructor)) static void draw_hash_key(void)
{
    if (sodium_init() < 0)
        abort();
    crypto_shorthash_keygen(hash_key);
}

struct digest digest_of(slice bytes)
{
    struct digest digest;
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, bytes.data, bytes.length);
    SHA256_Final(digest.bytes, &context);
    return digest;
}

uint64_t digest_keyed_hash(slice bytes)
{
    uint64_t hash;
    crypto_shorthash((uint8_t *)&hash, (const uint8_t *)(bytes.length ? bytes.data : ""), bytes.length,
                     hash_key);
    return hash;
}
