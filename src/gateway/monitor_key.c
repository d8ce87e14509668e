#include "monitor_key.h"

#include "catraca/config/units.h"
#include "catraca/gateway/monitor_readings.h"

#include <sodium.h>

static slice mask(slice value, char storage[static MASKED_SIZE])
{
    struct digest digest = digest_of(value);
    char *hex = slice_put(storage, SLICE("sha256:"));
    size_t room = MASKED_SIZE - (size_t)(hex - storage);
    sodium_bin2hex(hex, room, digest.bytes, room / 2);
    return (slice){storage, MASKED_SIZE - 1};
}

static bool has_uuid_shape(slice text)
{
    return text.length == 36 && text.data[8] == '-' && text.data[13] == '-' && text.data[18] == '-' &&
           text.data[23] == '-';
}

slice segment_shown(slice segment, char storage[static MASKED_SIZE])
{
    return segment.length < TOKEN_LIKE_LENGTH || has_uuid_shape(segment) ? segment : mask(segment, storage);
}

slice key_part_shown(const struct limit *limit, const struct standing *standing, size_t part,
                     char storage[static MASKED_SIZE])
{
    slice value = standing->key[part];
    switch (standing->missing[part] ? FACT_ADDRESS : limit->key[part].kind) {
    case FACT_HEADER:
    case FACT_COOKIE:
    case FACT_QUERY:
    case FACT_BODY:
        return mask(value, storage);
    case FACT_PATH:
        return segment_shown(value, storage);
    default:
        return value;
    }
}

json_t *rate_to_json(const struct limit *limit, const struct rate *rate)
{
    if (limit->algorithm == ALGORITHM_CONCURRENCY && !rate->unlimited)
        return json_sprintf("%lld at once", (long long)rate->count);
    struct buffer text = {0};
    rate_write(rate, &text);
    json_t *json = text.failed ? NULL : json_stringn(text.data, buffer_length(&text));
    buffer_free(&text);
    return json;
}
