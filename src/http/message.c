#include "catraca/http/message.h"

struct known_field {
    slice name;
    enum http_field field;
};

#define KNOWN(name, field)      \
    {                           \
        SLICE_INIT(name), field \
    }

/* By the length of the name, so that most headers are compared with nothing or with one entry. */
static const struct known_field known_fields[][4] = {
    [2] = {KNOWN("te", HTTP_TE)},
    [4] = {KNOWN("host", HTTP_HOST), KNOWN("date", HTTP_DATE)},
    [6] = {KNOWN("cookie", HTTP_COOKIE), KNOWN("expect", HTTP_EXPECT), KNOWN("origin", HTTP_ORIGIN)},
    [7] = {KNOWN("upgrade", HTTP_UPGRADE)},
    [9] = {KNOWN("forwarded", HTTP_FORWARDED)},
    [10] = {KNOWN("connection", HTTP_CONNECTION), KNOWN("keep-alive", HTTP_HOP_BY_HOP)},
    [11] = {KNOWN("retry-after", HTTP_RETRY_AFTER)},
    [12] = {KNOWN("content-type", HTTP_CONTENT_TYPE), KNOWN("x-request-id", HTTP_X_REQUEST_ID)},
    [13] = {KNOWN("authorization", HTTP_AUTHORIZATION)},
    [14] = {KNOWN("content-length", HTTP_CONTENT_LENGTH), KNOWN("http2-settings", HTTP_HOP_BY_HOP)},
    [15] = {KNOWN("accept-encoding", HTTP_ACCEPT_ENCODING), KNOWN("x-forwarded-for", HTTP_X_FORWARDED_FOR)},
    [16] = {KNOWN("content-encoding", HTTP_CONTENT_ENCODING), KNOWN("proxy-connection", HTTP_HOP_BY_HOP),
            KNOWN("x-forwarded-host", HTTP_X_FORWARDED_HOST)},
    [17] = {KNOWN("transfer-encoding", HTTP_TRANSFER_ENCODING),
            KNOWN("x-forwarded-proto", HTTP_X_FORWARDED_PROTO), KNOWN("x-ratelimit-limit", HTTP_X_RATELIMIT),
            KNOWN("x-ratelimit-reset", HTTP_X_RATELIMIT)},
    [18] = {KNOWN("proxy-authenticate", HTTP_HOP_BY_HOP)},
    [19] = {KNOWN("proxy-authorization", HTTP_HOP_BY_HOP)},
    [21] = {KNOWN("x-ratelimit-remaining", HTTP_X_RATELIMIT)},
};

/* CGI and its heirs read `X_A` as `X-A`, so the two spellings of the headers that we vouch for are one. */
static bool starts_with_x_name(slice name, slice known)
{
    if (name.length < known.length)
        return false;
    for (size_t i = 0; i < known.length; i++)
        if ((name.data[i] == '_' ? '-' : ascii_lower(name.data[i])) != known.data[i])
            return false;
    return true;
}

enum http_field http_field_of(slice name)
{
    if (name.length == 0)
        return HTTP_OTHER;
    char first = ascii_lower(name.data[0]);
    if (first == 'x' && starts_with_x_name(name, SLICE("x-catraca-")))
        return HTTP_X_CATRACA;
    if (name.length >= COUNT_OF(known_fields))
        return HTTP_OTHER;
    const struct known_field *row = known_fields[name.length];
    for (size_t i = 0; i < COUNT_OF(known_fields[0]) && row[i].field; i++)
        if (row[i].name.data[0] == first &&
            (first == 'x' ? starts_with_x_name(name, row[i].name) : slice_equal_nocase(name, row[i].name)))
            return row[i].field;
    return HTTP_OTHER;
}

static void keep(struct http_headers *headers, struct http_header header)
{
    headers->items[headers->count++] = header;
    headers->repeated |= headers->present & HTTP_FIELD(header.field);
    headers->present |= HTTP_FIELD(header.field);
}

void http_headers_add(struct http_headers *headers, slice name, slice value)
{
    if (headers->count == headers->capacity) {
        uint32_t capacity = headers->capacity ? headers->capacity * 2 : 12;
        struct http_header *items = arena_take(headers->arena, capacity * sizeof *items);
        if (!items) {
            headers->failed = true;
            return;
        }
        if (headers->count)
            memcpy(items, headers->items, headers->count * sizeof *items);
        headers->items = items;
        headers->capacity = capacity;
    }
    keep(headers, (struct http_header){name, value, http_field_of(name)});
}

slice http_headers_get(const struct http_headers *headers, enum http_field field)
{
    if (headers->present & HTTP_FIELD(field))
        for (uint32_t i = 0; i < headers->count; i++)
            if (headers->items[i].field == field)
                return headers->items[i].value;
    return SLICE_NONE;
}

slice http_headers_find(const struct http_headers *headers, slice name)
{
    for (uint32_t i = 0; i < headers->count; i++)
        if (slice_equal_nocase(headers->items[i].name, name))
            return headers->items[i].value;
    return SLICE_NONE;
}

static void remove_headers(struct http_headers *headers, uint32_t fields, slice name)
{
    uint32_t count = headers->count;
    headers->count = headers->present = headers->repeated = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct http_header header = headers->items[i];
        if (!(fields & HTTP_FIELD(header.field)) && !slice_equal_nocase(header.name, name))
            keep(headers, header);
    }
}

void http_headers_remove(struct http_headers *headers, uint32_t fields)
{
    if (headers->present & fields)
        remove_headers(headers, fields, SLICE_NONE);
}

void http_headers_remove_named(struct http_headers *headers, slice name)
{
    remove_headers(headers, 0, name);
}

slice http_headers_cookie(const struct http_headers *headers, slice name)
{
    for (uint32_t i = 0; i < headers->count; i++) {
        if (headers->items[i].field != HTTP_COOKIE)
            continue;
        for (slice rest = headers->items[i].value; rest.data;) {
            slice value = slice_cut(&rest, ';');
            if (!slice_equal(slice_trim(slice_cut(&value, '=')), name) || !value.data)
                continue;
            value = slice_trim(value);
            bool quoted = value.length >= 2 && value.data[0] == '"' && value.data[value.length - 1] == '"';
            return quoted ? (slice){value.data + 1, value.length - 2} : value;
        }
    }
    return SLICE_NONE;
}

slice http_headers_media_type(const struct http_headers *headers)
{
    slice value = http_headers_get(headers, HTTP_CONTENT_TYPE);
    return slice_trim(slice_cut(&value, ';'));
}

void http_trailers_restrict(struct http_headers *trailers)
{
    http_headers_remove(trailers, ~HTTP_FIELD(HTTP_OTHER));
}

bool http_headers_content_length(const struct http_headers *headers, int64_t *length)
{
    slice value = http_headers_get(headers, HTTP_CONTENT_LENGTH);
    return !value.data ||
           (!(headers->repeated & HTTP_FIELD(HTTP_CONTENT_LENGTH)) && slice_to_integer(value, length));
}
