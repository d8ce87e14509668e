#include "catraca/base/digest.h"

#include "support/testing.h"

#include <sodium.h>

static void assert_digest(slice bytes, const char *expected)
{
    char hex[2 * DIGEST_SIZE + 1];
    struct digest digest = digest_of(bytes);
    assert_string_equal(sodium_bin2hex(hex, sizeof hex, digest.bytes, DIGEST_SIZE), expected);
}

/* The last two are NIST's examples, of one block and of two. */
static void a_digest_is_sha256(void **state)
{
    (void)state;
    assert_digest(SLICE_NONE, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    assert_digest(SLICE("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_digest(SLICE("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
                  "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
}

static void the_keyed_hash_minds_every_byte_and_has_a_key(void **state)
{
    (void)state;
    char text[20] = {0};
    slice bytes = {text, sizeof text};
    uint64_t original = digest_keyed_hash(bytes), unkeyed;
    for (size_t i = 0; i < sizeof text; i++) {
        text[i] = 1;
        assert_int_not_equal(digest_keyed_hash(bytes), original);
        text[i] = 0;
        assert_int_not_equal(digest_keyed_hash(slice_first(bytes, i)), original);
    }
    assert_int_equal(digest_keyed_hash(bytes), original);
    assert_int_equal(digest_keyed_hash(SLICE_NONE), digest_keyed_hash(SLICE("")));

    static const uint8_t no_key[crypto_shorthash_KEYBYTES];
    crypto_shorthash((uint8_t *)&unkeyed, (const uint8_t *)text, sizeof text, no_key);
    assert_int_not_equal(original, unkeyed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_digest_is_sha256),
        cmocka_unit_test(the_keyed_hash_minds_every_byte_and_has_a_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
