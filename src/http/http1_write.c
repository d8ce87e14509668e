#include "catraca/http/http1.h"

#include "catraca/base/hex.h"

static void write_fields(struct buffer *out, const struct http_headers *headers)
{
    for (uint32_t i = 0; i < headers->count; i++) {
        const struct http_header *header = &headers->items[i];
        if (header->field == HTTP_CONTENT_LENGTH || header->field == HTTP_TRANSFER_ENCODING)
            continue;
        char *at = buffer_reserve(out, header->name.length + header->value.length + 4);
        if (!at)
            return;
        at = slice_put(slice_put(at, header->name), SLICE(": "));
        buffer_commit(out, slice_put(slice_put(at, header->value), SLICE("\r\n")));
    }
}

static void write_length(struct buffer *out, int64_t length)
{
    buffer_add(out, SLICE("Content-Length: "));
    buffer_add_integer(out, length);
    buffer_add(out, SLICE("\r\n"));
}

static void write_upgrade(struct buffer *out, slice protocol)
{
    buffer_add(out, SLICE("Connection: Upgrade\r\nUpgrade: "));
    buffer_add(out, protocol);
    buffer_add(out, SLICE("\r\n"));
}

void http1_write_request(struct buffer *out, const struct http_request *request, slice host)
{
    buffer_add(out, request->method);
    buffer_add(out, SLICE(" "));
    buffer_add(out, request->target);
    buffer_add(out, SLICE(" HTTP/1.1\r\nHost: "));
    buffer_add(out, host);
    buffer_add(out, SLICE("\r\n"));
    write_fields(out, &request->headers);
    if (request->body_length == HTTP_LENGTH_UNKNOWN)
        buffer_add(out, SLICE("Transfer-Encoding: chunked\r\n"));
    else if (request->body_length || request->headers.present & HTTP_FIELD(HTTP_CONTENT_LENGTH) ||
             !http_method_is_idempotent(request->method))
        write_length(out, request->body_length);
    if (request->expects_continue)
        buffer_add(out, SLICE("Expect: 100-continue\r\n"));
    if (request->upgrade.data)
        write_upgrade(out, request->upgrade);
    buffer_add(out, SLICE("\r\n"));
}

void http1_write_response(struct buffer *out, const struct http_response *response, int client_version)
{
    buffer_add(out, SLICE(HTTP1_STATUS_PREFIX));
    buffer_add_integer(out, response->status);
    buffer_add(out, SLICE(" "));
    buffer_add(out, response->reason.length ? response->reason : http_status_reason(response->status));
    buffer_add(out, SLICE("\r\n"));
    write_fields(out, &response->headers);
    if (response->status == 101) {
        write_upgrade(out, response->upgrade);
    } else if (response->status >= 200) {
        if (response->chunked)
            buffer_add(out, SLICE("Transfer-Encoding: chunked\r\n"));
        else if (response->body_length != HTTP_LENGTH_UNKNOWN && response->status != 204)
            write_length(out, response->body_length);
        if (!response->keep_alive)
            buffer_add(out, SLICE("Connection: close\r\n"));
        else if (client_version == 10)
            buffer_add(out, SLICE("Connection: keep-alive\r\n"));
    }
    buffer_add(out, SLICE("\r\n"));
}

/* Not snprintf, which would be a quarter of the work of relaying an event stream. */
static void write_chunk_size(struct buffer *out, size_t length)
{
    char line[sizeof length * 2 + 2], *end = line + sizeof line, *at = end - 2;
    slice_put(at, SLICE("\r\n"));
    do
        *--at = HEX_LOWER[length & 15];
    while (length >>= 4);
    buffer_add(out, slice_between(at, end));
}

void http1_frame_chunk(struct buffer *before, struct buffer *after, size_t length, bool last,
                       const struct http_headers *trailers)
{
    if (length) {
        write_chunk_size(before, length);
        buffer_add(after, SLICE("\r\n"));
    }
    if (!last)
        return;
    buffer_add(after, SLICE("0\r\n"));
    if (trailers)
        write_fields(after, trailers);
    buffer_add(after, SLICE("\r\n"));
}
