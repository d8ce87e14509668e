/* What proxies tell each other of a request's origin: whose word is taken, and what the upstream is told. */
#include "catraca/base/log.h"
#include "client.h"
#include "exchange.h"

enum { MAX_REQUEST_ID = 128 };

static const uint32_t claims = HTTP_FIELD(HTTP_X_FORWARDED_FOR) | HTTP_FIELD(HTTP_X_FORWARDED_HOST) |
                               HTTP_FIELD(HTTP_X_FORWARDED_PROTO) | HTTP_FIELD(HTTP_FORWARDED) |
                               HTTP_FIELD(HTTP_X_REQUEST_ID);

static bool is_trusted(const struct config *config, const struct ip *address)
{
    return ip_in_ranges(address, config->trusted_proxies, config->trusted_proxy_count);
}

/* A proxy vouches for X-Forwarded-For, but passes a client's X_Forwarded_For along unseen. */
static void drop_lookalikes(struct http_headers *headers)
{
    for (struct http_header *header = headers->items; header < headers->items + headers->count; header++) {
        if (HTTP_FIELD(header->field) & claims && memchr(header->name.data, '_', header->name.length)) {
            header->field = HTTP_X_CATRACA;
            headers->present |= HTTP_FIELD(HTTP_X_CATRACA);
        }
    }
    http_headers_remove(headers, HTTP_FIELD(HTTP_X_CATRACA));
}

/* Walks one header from the right. Returns whether every hop in it was a trusted proxy. */
static bool read_hops(const struct config *config, slice hops, struct ip *address)
{
    while (hops.length) {
        const char *comma = memrchr(hops.data, ',', hops.length);
        slice hop = slice_trim(comma ? slice_between(comma + 1, hops.data + hops.length) : hops), host;
        hops.length = comma ? (size_t)(comma - hops.data) : 0;
        struct ip parsed;
        int port;
        if (!hop.length)
            continue;
        if (!ip_split_authority(hop, &host, &port) || !ip_parse(host, &parsed))
            return false;
        *address = parsed;
        if (!is_trusted(config, address))
            return false;
    }
    return true;
}

static bool is_usable_id(slice id)
{
    for (size_t i = 0; i < id.length; i++)
        if (id.data[i] <= ' ' || id.data[i] > '~')
            return false;
    return id.length && id.length <= MAX_REQUEST_ID;
}

static void believe(struct exchange *exchange)
{
    struct http_headers *headers = &exchange->request.headers;
    drop_lookalikes(headers);
    for (uint32_t i = headers->count; i-- > 0;)
        if (headers->items[i].field == HTTP_X_FORWARDED_FOR &&
            !read_hops(exchange->config, headers->items[i].value, &exchange->facts.address))
            break;
    slice id = http_headers_get(headers, HTTP_X_REQUEST_ID);
    if (is_usable_id(id))
        exchange->request_id = id;
    http_headers_remove(headers, HTTP_FIELD(HTTP_X_REQUEST_ID));
}

static void disbelieve(struct exchange *exchange)
{
    static atomic_bool warned;
    struct http_headers *headers = &exchange->request.headers;
    if (headers->present & HTTP_FIELD(HTTP_X_FORWARDED_FOR) && !warned && !atomic_exchange(&warned, true))
        log_warn(
            "ignoring X-Forwarded-For from %s; if that is your proxy, list it in trusted_proxies, or all "
            "its clients count as one address",
            exchange->front->client->peer_text);
    http_headers_remove(headers, claims | HTTP_FIELD(HTTP_X_CATRACA));
}

void forwarded_read(struct exchange *exchange)
{
    exchange->facts.address = exchange->front->client->peer;
    (is_trusted(exchange->config, &exchange->facts.address) ? believe : disbelieve)(exchange);
    if (!exchange->request_id.data)
        exchange->request_id = stamp_request_id(&exchange->worker->stamps, exchange->request_id_storage);
}

/* On one line, because many servers read only the first or the last. */
static void add_hop(struct exchange *exchange)
{
    const struct client *client = exchange->front->client;
    struct http_headers *headers = &exchange->request.headers;
    slice parts[2 * HTTP_MAX_HEADERS + 1];
    size_t count = 0;
    for (uint32_t i = 0; headers->present & HTTP_FIELD(HTTP_X_FORWARDED_FOR) && i < headers->count; i++) {
        if (headers->items[i].field == HTTP_X_FORWARDED_FOR && headers->items[i].value.length) {
            parts[count++] = headers->items[i].value;
            parts[count++] = SLICE(", ");
        }
    }
    parts[count++] = (slice){client->peer_text, client->peer_text_length};
    slice hops = arena_join(&exchange->arena, parts, count);
    headers->failed |= !hops.data;
    http_headers_remove(headers, HTTP_FIELD(HTTP_X_FORWARDED_FOR));
    http_headers_add_as(headers, HTTP_X_FORWARDED_FOR, SLICE("X-Forwarded-For"), hops);
}

void forwarded_write(struct exchange *exchange)
{
    struct http_request *request = &exchange->request;
    struct http_headers *headers = &request->headers;
    add_hop(exchange);
    if (!(headers->present & HTTP_FIELD(HTTP_X_FORWARDED_HOST)) && request->host.length)
        http_headers_add_as(headers, HTTP_X_FORWARDED_HOST, SLICE("X-Forwarded-Host"), request->host);
    if (!(headers->present & HTTP_FIELD(HTTP_X_FORWARDED_PROTO)))
        http_headers_add_as(headers, HTTP_X_FORWARDED_PROTO, SLICE("X-Forwarded-Proto"),
                            exchange->front->client->secure ? SLICE("https") : SLICE("http"));
    http_headers_add_as(headers, HTTP_X_REQUEST_ID, SLICE("X-Request-Id"), exchange->request_id);
    http_headers_add_as(headers, HTTP_OTHER, SLICE("Via"),
                        request->version == 20   ? SLICE("2 catraca")
                        : request->version == 11 ? SLICE("1.1 catraca")
                                                 : SLICE("1.0 catraca"));
}
