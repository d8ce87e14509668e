#include "catraca/base/json_sieve.h"

#include <endian.h>

#define IN_EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/* Padded with spaces. */
static uint64_t prefix_of(slice name)
{
    uint64_t bytes, padding = name.length < JSON_SIEVE_PREFIX ? UINT64_MAX << 8 * name.length : 0;
    memcpy(&bytes, name.data, JSON_SIEVE_PREFIX);
    return (le64toh(bytes) & ~padding) | (IN_EACH_BYTE(' ') & padding);
}

/* The same in either letter case. */
static size_t hash_of(uint64_t prefix)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return (prefix | IN_EACH_BYTE(0x20)) * golden_ratio >> (64 - JSON_SIEVE_BITS);
}

/* Whether it has no escape, no NUL and only ASCII. Taking 1 from a byte of 0 sets its top bit. */
static bool is_plain(uint64_t prefix)
{
    uint64_t zero_for_backslash = prefix ^ IN_EACH_BYTE('\\');
    return !((prefix | (prefix - IN_EACH_BYTE(1)) | (zero_for_backslash - IN_EACH_BYTE(1))) &
             IN_EACH_BYTE(0x80));
}

void json_sieve_add(struct json_sieve *sieve, slice name, enum json_interest interest)
{
    char start[JSON_SIEVE_PREFIX] = {0};
    slice_put(start, slice_first(name, name.length < sizeof start ? name.length : sizeof start));
    uint8_t *known = &sieve->interests[hash_of(prefix_of((slice){start, name.length}))];
    *known = interest > *known ? interest : *known;
}

enum json_interest json_sieve_test(const struct json_sieve *sieve, slice name)
{
    uint64_t prefix = prefix_of(name);
    return is_plain(prefix) ? sieve->interests[hash_of(prefix)] : JSON_WANTED;
}
