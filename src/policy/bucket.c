#include "bucket.h"

#include <endian.h>
#include <stdlib.h>

/* What of the rate a counter cannot outlive: a window's length, or GCRA's pace. */
static uint64_t shape_of(const struct charge *charge)
{
    const struct rate *rate = &charge->rate;
    if (charge->limit->algorithm != ALGORITHM_GCRA)
        return (uint64_t)(rate->months ? -rate->months : rate->period);

    /* Division rounds equal ratios alike, so 60/min and 1/s are one pace. This names it; nothing counts by
     * it. */
    double pace = (double)rate->period / (double)rate->count;
    uint64_t bits;
    memcpy(&bits, &pace, sizeof bits);
    return bits;
}

enum { MOST_HEAD = 10 }; /* bytes before a value */

/* The length keeps values apart, seven bits to a byte. Its mark keeps a stand-in address apart from the same
 * text in a header. */
static char *put_value(char *at, slice value, bool stands_in)
{
    uint64_t head = (uint64_t)value.length << 1 | stands_in;
    for (; head >= 0x80; head >>= 7)
        *at++ = (char)(head | 0x80);
    *at++ = (char)head;
    return slice_put(at, value);
}

static uint64_t word_at(const void *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return le64toh(word);
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* It only spreads tenants over shards, so it needs no key. */
static uint16_t group_of(slice value)
{
    uint64_t hash = value.length, tail = 0;
    size_t i = 0;
    for (; i + sizeof hash <= value.length; i += sizeof hash)
        hash = mix(hash, word_at(value.data + i));
    for (; i < value.length; i++)
        tail = tail << 8 | (uint8_t)value.data[i];
    return (uint16_t)(mix(mix(hash, tail), 0) >> 48);
}

/* The text is kept short because SHA-256 takes up to 55 bytes in one block: a caller's id and a company's. */
bool bucket_name(struct charge *charge, const struct standing *standing, bool twin)
{
    const struct limit *limit = charge->limit;
    uint64_t counter = htole64(word_at(limit->identity.bytes) ^ shape_of(charge));
    size_t size = sizeof counter + (limit->key_count + 1) * MOST_HEAD + standing->rate_value.length + 1;
    for (size_t i = 0; i < limit->key_count; i++)
        size += standing->key[i].length;
    char small[256], *text = size <= sizeof small ? small : malloc(size);
    if (!text)
        return false;

    char *at = slice_put(text, (slice){(const char *)&counter, sizeof counter});
    for (size_t i = 0; i < limit->key_count; i++)
        at = put_value(at, standing->key[i], standing->missing[i]);
    if (limit->rate_by)
        at = put_value(at, standing->rate_value, false);
    if (twin)
        *at++ = 'p';
    memcpy(charge->bucket.name, digest_of(slice_between(text, at)).bytes, sizeof charge->bucket.name);
    charge->bucket.group = limit->key_count ? group_of(standing->key[0]) : 0;
    if (text != small)
        free(text);
    return true;
}
