#include "http1_fields.h"

#include "catraca/base/hex.h"

enum { MAX_CHUNK_LINE = 1024, MAX_CHUNK_DIGITS = 15 };

static struct http1_body counted(int64_t length)
{
    return (struct http1_body){.state = length ? HTTP1_BODY_COUNTED : HTTP1_BODY_DONE, .remaining = length};
}

struct http1_body http1_request_body(const struct http_request *request)
{
    if (request->body_length == HTTP_LENGTH_UNKNOWN)
        return (struct http1_body){.state = HTTP1_BODY_CHUNK_SIZE};
    return counted(request->body_length);
}

struct http1_body http1_response_body(const struct http_response *response, slice request_method)
{
    if (response->status != 101 && !http_response_has_body(response->status, request_method))
        return counted(0);
    if (response->status != 101 && response->body_length != HTTP_LENGTH_UNKNOWN)
        return counted(response->body_length);
    bool chunked = response->status != 101 && response->chunked;
    return (struct http1_body){.state = chunked ? HTTP1_BODY_CHUNK_SIZE : HTTP1_BODY_UNTIL_CLOSE};
}

/* Each step returns HTTP1_DONE when it has taken its part of the framing. */

static enum http1_progress take_chunk_size(struct http1_body *body, slice *input)
{
    slice window = slice_first(*input, input->length < MAX_CHUNK_LINE ? input->length : MAX_CHUNK_LINE);
    size_t digits = 0;
    int64_t size = 0;
    for (int value; digits < window.length && (value = hex_digit_value(window.data[digits])) >= 0; digits++) {
        if (size >> (4 * MAX_CHUNK_DIGITS - 4))
            return HTTP1_MALFORMED;
        size = size * 16 + value;
    }
    slice rest = slice_skip(window, digits), extensions = SLICE("");
    if (!slice_starts_with(rest, SLICE("\r\n"))) { /* extensions are checked and dropped */
        extensions = slice_cut(&rest, '\n');
        if (!rest.data)
            return window.length == MAX_CHUNK_LINE ? HTTP1_MALFORMED : HTTP1_MORE;
        if (!extensions.length || extensions.data[--extensions.length] != '\r' ||
            !slice_starts_with(slice_trim(extensions), SLICE(";")) || !http_is_field_value(extensions))
            return HTTP1_MALFORMED;
    }
    if (!digits)
        return HTTP1_MALFORMED;
    *input = slice_skip(*input, digits + extensions.length + strlen("\r\n"));
    body->remaining = size;
    body->state = body->remaining ? HTTP1_BODY_CHUNK_DATA : HTTP1_BODY_TRAILERS;
    return HTTP1_DONE;
}

static enum http1_progress take_chunk_end(struct http1_body *body, slice *input)
{
    if (!slice_starts_with(*input, SLICE("\r\n")))
        return slice_starts_with(SLICE("\r"), *input) ? HTTP1_MORE : HTTP1_MALFORMED;
    *input = slice_skip(*input, 2);
    body->state = HTTP1_BODY_CHUNK_SIZE;
    return HTTP1_DONE;
}

NOINLINE static enum http1_progress take_trailers(struct http1_body *body, slice *input,
                                                  struct http_headers *trailers)
{
    enum http1_progress progress = http1_find_head(*input, &body->scanned);
    if (progress != HTTP1_DONE)
        return progress;
    if (body->scanned > 2) {
        slice lines = arena_copy(trailers->arena, slice_first(*input, body->scanned));
        trailers->failed |= !lines.data;
        progress = lines.data ? http1_parse_fields(lines, trailers) : HTTP1_TOO_LARGE;
        if (progress != HTTP1_DONE || trailers->failed)
            return trailers->failed ? HTTP1_TOO_LARGE : progress;
        http_trailers_restrict(trailers);
    }
    *input = slice_skip(*input, body->scanned);
    body->state = HTTP1_BODY_DONE;
    return HTTP1_DONE;
}

static void take_data(struct http1_body *body, slice *input, slice *piece)
{
    *piece = *input;
    if (body->state != HTTP1_BODY_UNTIL_CLOSE) {
        if ((uint64_t)body->remaining < piece->length)
            piece->length = (size_t)body->remaining;
        body->remaining -= (int64_t)piece->length;
        if (!body->remaining)
            body->state = body->state == HTTP1_BODY_COUNTED ? HTTP1_BODY_DONE : HTTP1_BODY_CHUNK_END;
    }
    *input = slice_skip(*input, piece->length);
}

enum http1_progress http1_read_body(struct http1_body *body, slice *input, slice *piece,
                                    struct http_headers *trailers)
{
    *piece = SLICE("");
    while (body->state != HTTP1_BODY_DONE) {
        if (!input->length || piece->length)
            return HTTP1_MORE;
        enum http1_progress step = HTTP1_DONE;
        if (body->state == HTTP1_BODY_CHUNK_SIZE)
            step = take_chunk_size(body, input);
        else if (body->state == HTTP1_BODY_CHUNK_END)
            step = take_chunk_end(body, input);
        else if (body->state == HTTP1_BODY_TRAILERS)
            step = take_trailers(body, input, trailers);
        else
            take_data(body, input, piece);
        if (step != HTTP1_DONE)
            return step;
    }
    return HTTP1_DONE;
}

FLATTEN enum http1_progress http1_join_body(struct http1_body *body, slice *input, slice *piece,
                                            struct http_headers *trailers)
{
    enum http1_progress progress = http1_read_body(body, input, piece, trailers);
    for (slice next = *piece; progress == HTTP1_MORE && next.length; piece->length += next.length) {
        progress = http1_read_body(body, input, &next, trailers);
        memmove((char *)piece->data + piece->length, next.data, next.length);
    }
    return progress;
}
