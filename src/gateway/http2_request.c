/* A stream's life, and its request. nghttp2 holds messages to RFC 9113, section 8. What an HTTP/1.1 upstream
 * could misread is checked again here, whatever its version lets through. */
#include "http2.h"

#include <stdlib.h>

/* Streams that end before their answers do: this many at once, and then one each period. */
enum { RESET_BURST = 500 };
#define RESET_PERIOD (20 * MILLISECOND)

enum {
    MAX_HEAD_FRAMED = 2 * HTTP_MAX_HEAD, /* past this a head is not even worth its 431 */
    FRAME_WEIGHT = 1024,                 /* so that empty frames count too */
};

static struct http2_stream *find_stream(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

static void give_back(struct http2_stream *stream, size_t window)
{
    http2_flush_later(stream->http2, nghttp2_session_consume(stream->http2->session, stream->id, window));
}

void http2_set_reading(struct front *front, bool reading)
{
    struct http2_stream *stream = http2_stream_of(front);
    stream->paused = !reading;
    if (reading && stream->withheld) {
        give_back(stream, stream->withheld);
        stream->withheld = 0;
    }
}

struct exchange *http2_stream_part(struct http2_stream *stream)
{
    struct exchange *exchange = stream->front.exchange;
    struct client *client = stream->front.client;
    if (!exchange)
        return NULL;
    stream->front.exchange = NULL;
    stream->http2->exchange_count--;
    client->idle_since = loop_now(client->worker->loop);
    http2_set_reading(&stream->front, true);
    return exchange;
}

void http2_stream_free(struct http2_stream *stream)
{
    buffer_free(&stream->cookies);
    buffer_free(&stream->output);
    http2_note_backlog(stream);
    arena_free(&stream->arena);
    free(stream);
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t error, void *argument)
{
    (void)error;
    struct http2_front *http2 = argument;
    struct http2_stream *stream = find_stream(session, id);
    if (!stream)
        return 0;
    struct exchange *exchange = http2_stream_part(stream);
    LIST_REMOVE(stream, link);
    http2_stream_free(stream);
    if (!exchange)
        return 0;
    exchange_abandon(exchange);

    /* Whichever side sent the reset: a client can provoke ours. */
    int64_t now = loop_now(http2->client->worker->loop);
    http2->resets_paid_at = (http2->resets_paid_at > now ? http2->resets_paid_at : now) + RESET_PERIOD;
    if (http2->resets_paid_at - now > RESET_BURST * RESET_PERIOD)
        http2_flush_later(http2, nghttp2_session_terminate_session(session, NGHTTP2_ENHANCE_YOUR_CALM));
    return 0;
}

/* The head */

static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *header, void *argument)
{
    (void)session;
    struct http2_front *http2 = argument;
    struct client *client = http2->client;
    if (header->type != NGHTTP2_HEADERS && header->type != NGHTTP2_CONTINUATION) {
        http2->head_began = 0;
        return 0;
    }
    if (header->type == NGHTTP2_HEADERS) {
        http2->head_bytes = 0;
        http2->head_began = loop_now(client->worker->loop);
    }
    http2->head_bytes += header->length + FRAME_WEIGHT;
    return http2->head_bytes > MAX_HEAD_FRAMED ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    struct http2_front *http2 = argument;
    struct http2_stream *stream = find_stream(session, frame->hd.stream_id);
    if (stream) {
        stream->head_size = 0; /* trailers */
        return 0;
    }
    if (!(stream = malloc(sizeof *stream)))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    *stream = (struct http2_stream){
        .front = {&http2_methods, http2->client, NULL}, .http2 = http2, .id = frame->hd.stream_id};
    if (!exchange_create(&stream->front)) {
        free(stream);
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    http2->exchange_count++;
    LIST_INSERT_HEAD(&http2->streams, stream, link);
    nghttp2_session_set_stream_user_data(session, stream->id, stream);
    return 0;
}

static void take_pseudo_header(struct http_request *request, slice name, slice value)
{
    if (slice_equal(name, SLICE(":method")))
        request->method = value;
    else if (slice_equal(name, SLICE(":path")))
        request->target = value;
    else if (slice_equal(name, SLICE(":authority")))
        request->host = value;
}

/* Returns 0, or the status to refuse the request with. */
static int take_header(struct http2_stream *stream, slice name, slice value)
{
    struct exchange *exchange = stream->front.exchange;
    struct http_headers *headers = stream->started ? &exchange->trailers : &exchange->request.headers;
    bool pseudo = slice_starts_with(name, SLICE(":"));
    stream->head_size += name.length + value.length + strlen(": \r\n");
    if (stream->head_size > HTTP_MAX_HEAD || headers->count == HTTP_MAX_HEADERS)
        return 431;
    if (!(pseudo || http_is_token(name)) || !http_is_field_value(value))
        return 400;
    if (!stream->started && slice_equal(name, SLICE("cookie"))) {
        buffer_add(&stream->cookies, buffer_length(&stream->cookies) ? SLICE("; ") : SLICE(""));
        buffer_add(&stream->cookies, value);
        return stream->cookies.failed ? 503 : 0;
    }
    char *copy = arena_take(&exchange->arena, name.length + value.length);
    if (!copy)
        return 503;
    slice_put(slice_put(copy, name), value);
    value.data = copy + name.length;
    name.data = copy;
    if (pseudo)
        take_pseudo_header(&exchange->request, name, value);
    else
        http_headers_add(headers, name, slice_trim(value));
    return headers->failed ? 503 : 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *argument)
{
    (void)flags, (void)argument;
    struct http2_stream *stream = find_stream(session, frame->hd.stream_id);
    if (stream && stream->front.exchange && !stream->status)
        stream->status = take_header(stream, (slice){(const char *)name, name_length},
                                     (slice){(const char *)value, value_length});
    return 0;
}

static int complete_request(struct http2_stream *stream, struct http_request *request, bool ended)
{
    const uint32_t forbidden =
        HTTP_FIELD(HTTP_CONNECTION) | HTTP_FIELD(HTTP_TRANSFER_ENCODING) | HTTP_FIELD(HTTP_UPGRADE);
    if (buffer_length(&stream->cookies)) {
        slice cookies = arena_copy(request->headers.arena, buffer_contents(&stream->cookies));
        buffer_free(&stream->cookies);
        if (!cookies.data)
            return 503;
        http_headers_add(&request->headers, SLICE("cookie"), cookies);
    }
    bool has_path =
        slice_starts_with(request->target, SLICE("/")) || slice_equal(request->target, SLICE("*"));
    if (request->headers.present & forbidden || (request->target.data && !has_path))
        return 400;
    request->version = 20;
    request->body_length = ended ? 0 : HTTP_LENGTH_UNKNOWN;
    int status = http_request_complete(request);

    /* Only the end of the stream shows that a body said to be empty really is. */
    if (!ended && request->body_length == 0)
        request->body_length = HTTP_LENGTH_UNKNOWN;
    return status;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    struct http2_front *http2 = argument;
    http2->head_began = 0;
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    struct http2_stream *stream = find_stream(session, frame->hd.stream_id);
    struct exchange *exchange = stream ? stream->front.exchange : NULL;
    bool ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (!exchange)
        return 0;
    if (!stream->started) {
        stream->started = true;
        exchange_start(exchange,
                       stream->status ? stream->status : complete_request(stream, &exchange->request, ended));
    } else if (stream->status) {
        exchange_fail(exchange, stream->status, SLICE("bad_trailers"));
    } else if (ended) {
        http_trailers_restrict(&exchange->trailers);
        exchange_receive(exchange, SLICE(""), true);
    }
    return 0;
}

/* A head that nghttp2 refuses never reaches on_frame. */
static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int error, void *argument)
{
    (void)session, (void)frame, (void)error;
    struct http2_front *http2 = argument;
    http2->head_began = 0;
    return 0;
}

/* The body */

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes, size_t length,
                   void *argument)
{
    (void)flags;
    struct http2_stream *stream = find_stream(session, id);
    if (!stream) {
        http2_flush_later(argument, nghttp2_session_consume_connection(session, length));
        return 0;
    }
    if (stream->front.exchange) {
        exchange_receive(stream->front.exchange, (slice){(const char *)bytes, length}, false);
    } else if ((stream->discarded += length) > MAX_DISCARD && !stream->dismissed &&
               nghttp2_session_get_stream_local_close(session, id) == 1) {
        /* RFC 9113, 8.1: the answer is complete, so stop sending. */
        stream->dismissed = true;
        http2_flush_later(argument,
                          nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR));
    }
    if (stream->paused)
        stream->withheld += length;
    else
        give_back(stream, length);
    return 0;
}

void http2_set_request_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
}
