#include "bucket.h"

#include <endian.h>

/* With this much of a limit's identity, a key of one value of up to 34 bytes is one SHA-256 block. */
enum { IDENTITY_BYTES = 8 };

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

/* The length keeps values apart. The mark keeps a stand-in address apart from the same text in a header. */
static void add_value(struct buffer *text, slice value, bool stands_in)
{
    uint32_t head = htole32((uint32_t)value.length << 1 | stands_in);
    buffer_add(text, (slice){(const char *)&head, sizeof head});
    buffer_add(text, value);
}

/* FNV-1a, folded. It only spreads tenants over shards, so it needs no key. */
static uint16_t group_of(slice value)
{
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < value.length; i++)
        hash = (hash ^ (uint8_t)value.data[i]) * 16777619U;
    return (uint16_t)(hash ^ hash >> 16);
}

bool bucket_name(struct charge *charge, const struct standing *standing, bool preflight)
{
    const struct limit *limit = charge->limit;
    uint64_t shape = htole64(shape_of(charge));
    struct buffer text = {0};
    buffer_add(&text, (slice){(const char *)limit->identity.bytes, IDENTITY_BYTES});
    buffer_add(&text, (slice){(const char *)&shape, sizeof shape});
    buffer_add(&text, preflight ? SLICE("p") : SLICE("r"));
    for (size_t i = 0; i < limit->key_count; i++)
        add_value(&text, standing->key[i], standing->missing[i]);
    if (limit->rate_by)
        add_value(&text, standing->rate_value, false);

    bool whole = !text.failed;
    struct digest digest = digest_of(buffer_contents(&text));
    buffer_free(&text);
    memcpy(charge->bucket.name, digest.bytes, sizeof charge->bucket.name);
    charge->bucket.group = limit->key_count ? group_of(standing->key[0]) : 0;
    return whole;
}
