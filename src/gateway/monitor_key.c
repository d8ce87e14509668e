#include "monitor_key.h"

#include "catraca/config/units.h"
#include "catraca/gateway/monitor_readings.h"

#include <sodium.h>

slice key_part_shown(const struct limit *limit, const struct standing *standing, size_t part,
                     char storage[static MASKED_SIZE])
{
    enum fact_kind kind = limit->key[part].kind;
    bool secret = kind == FACT_HEADER || kind == FACT_COOKIE || kind == FACT_QUERY || kind == FACT_BODY;
    if (!secret || standing->missing[part])
        return standing->key[part];
    struct digest digest = digest_of(standing->key[part]);
    char *hex = slice_put(storage, SLICE("sha256:"));
    size_t room = MASKED_SIZE - (size_t)(hex - storage);
    sodium_bin2hex(hex, room, digest.bytes, room / 2);
    return (slice){storage, MASKED_SIZE - 1};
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
