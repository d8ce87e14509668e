/* A stream's answer. Its body waits here for the client's window; while much does, the upstream waits too. */
#include "http2.h"

enum {
    CONGESTED_ABOVE = 8 * 1024,
    MAX_INTERIM = 32, /* flow control does not hold these back, so the rest are dropped */
};

static int64_t now_of(const struct http2_stream *stream)
{
    return loop_now(stream->front.client->worker->loop);
}

static nghttp2_nv field_of(slice name, slice value, uint8_t flags)
{
    return (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.length, value.length, flags};
}

/* `fields` has room for them all. nghttp2 copies them, and lowers the names. */
static size_t list_fields(const struct http_headers *headers, nghttp2_nv *fields)
{
    size_t count = 0;
    for (uint32_t i = 0; i < headers->count; i++) {
        const struct http_header *header = &headers->items[i];
        /* A value that never comes again would only push useful ones out of the client's table. */
        uint8_t flags = header->field == HTTP_X_REQUEST_ID ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE;
        if (header->field != HTTP_CONTENT_LENGTH && header->field != HTTP_TE)
            fields[count++] = field_of(header->name, header->value, flags);
    }
    return count;
}

static void cut(struct front *front)
{
    struct http2_stream *stream = http2_stream_of(front);
    http2_stream_part(stream);
    http2_flush_later(stream->http2, nghttp2_submit_rst_stream(stream->http2->session, NGHTTP2_FLAG_NONE,
                                                               stream->id, NGHTTP2_INTERNAL_ERROR));
}

static ssize_t measure_data(nghttp2_session *session, int32_t id, uint8_t *to, size_t room, uint32_t *flags,
                            nghttp2_data_source *source, void *argument)
{
    (void)to, (void)argument;
    struct http2_stream *stream = source->ptr;
    size_t length = buffer_length(&stream->output);
    if (stream->output.failed)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    stream->deferred = !length && !stream->output_done;
    if (stream->deferred)
        return NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (length > room || !stream->output_done)
        return (ssize_t)(length < room ? length : room);
    *flags |= NGHTTP2_DATA_FLAG_EOF | (stream->trailer_count ? NGHTTP2_DATA_FLAG_NO_END_STREAM : 0);
    if (stream->trailer_count && nghttp2_submit_trailer(session, id, stream->trailers, stream->trailer_count))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    return (ssize_t)length;
}

static int write_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *frame_header,
                      size_t length, nghttp2_data_source *source, void *argument)
{
    (void)session, (void)frame, (void)argument;
    struct http2_stream *stream = source->ptr;
    struct client *client = stream->front.client;
    struct buffer *output = stream_output(client->stream);
    buffer_add(output, (slice){(const char *)frame_header, FRAME_HEADER_SIZE});
    buffer_add(output, slice_first(buffer_contents(&stream->output), length));
    buffer_consume(&stream->output, length);
    http2_note_backlog(stream);
    client->idle_since = stream->last_taken = now_of(stream);
    if (stream->congested && buffer_length(&stream->output) <= CONGESTED_ABOVE) {
        stream->congested = false;
        if (stream->front.exchange)
            exchange_pace(stream->front.exchange);
    }
    return buffer_length(output) >= HTTP2_WRITE_SIZE ? NGHTTP2_ERR_PAUSE : 0;
}

static void submit_head(struct http2_stream *stream, struct http_response *response)
{
    nghttp2_session *session = stream->http2->session;
    struct arena scratch = {0};
    nghttp2_nv *fields = arena_take(&scratch, (response->headers.count + 2) * sizeof *fields);
    if (!fields) {
        http2_flush_later(stream->http2, NGHTTP2_ERR_NOMEM);
        return;
    }
    char status[DECIMAL_SIZE], length[DECIMAL_SIZE];
    fields[0] =
        field_of(SLICE(":status"), slice_from_integer(response->status, status), NGHTTP2_NV_FLAG_NONE);
    size_t count = 1 + list_fields(&response->headers, fields + 1);
    if (response->status >= 200 && response->status != 204 && response->body_length != HTTP_LENGTH_UNKNOWN)
        fields[count++] = field_of(SLICE("content-length"), slice_from_integer(response->body_length, length),
                                   NGHTTP2_NV_FLAG_NONE);
    nghttp2_data_provider body = {.source.ptr = stream, .read_callback = measure_data};
    http2_flush_later(
        stream->http2,
        response->status < 200
            ? nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, stream->id, NULL, fields, count, NULL)
            : nghttp2_submit_response(session, stream->id, fields, count, stream->has_body ? &body : NULL));
    arena_free(&scratch);
}

static void send_interim(struct front *front, struct http_response *response)
{
    struct http2_stream *stream = http2_stream_of(front);
    if (stream->interim_count++ < MAX_INTERIM)
        submit_head(stream, response);
}

static void send_head(struct front *front, struct http_response *response, bool has_body)
{
    struct http2_stream *stream = http2_stream_of(front);
    stream->has_body = has_body && response->body_length != 0;
    submit_head(stream, response);
}

/* They are submitted after the last of the body, when their exchange may be gone. */
static bool keep_trailers(struct http2_stream *stream, const struct http_headers *trailers)
{
    if (!(stream->trailers = arena_take(&stream->arena, trailers->count * sizeof *stream->trailers)))
        return false;
    for (uint32_t i = 0; i < trailers->count; i++) {
        slice name = arena_copy(&stream->arena, trailers->items[i].name);
        slice value = arena_copy(&stream->arena, trailers->items[i].value);
        if (!name.data || !value.data)
            return false;
        stream->trailers[stream->trailer_count++] = field_of(name, value, NGHTTP2_NV_FLAG_NONE);
    }
    return true;
}

static void send_body(struct front *front, slice piece, bool last, const struct http_headers *trailers)
{
    struct http2_stream *stream = http2_stream_of(front);
    if (!buffer_length(&stream->output))
        stream->last_taken = now_of(stream);
    if (piece.length)
        buffer_add(&stream->output, piece);
    http2_note_backlog(stream);
    stream->congested = buffer_length(&stream->output) > CONGESTED_ABOVE;
    stream->output_done = last;
    if (last && trailers->count && !keep_trailers(stream, trailers))
        stream->output.failed = true;
    if (last)
        http2_stream_part(stream);
    http2_flush_later(stream->http2,
                      stream->deferred ? nghttp2_session_resume_data(stream->http2->session, stream->id) : 0);
    stream->deferred = false;
}

static bool is_congested(const struct front *front)
{
    return http2_stream_of(front)->congested;
}

static int64_t send_silence(const struct front *front)
{
    const struct http2_stream *stream = http2_stream_of(front);
    return stream_is_congested(front->client->stream) ? stream_send_silence(front->client->stream)
                                                      : now_of(stream) - stream->last_taken;
}

const struct front_methods http2_methods = {send_interim,      send_head,    send_body,   cut,
                                            http2_set_reading, is_congested, send_silence};

void http2_set_answer_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_send_data_callback(callbacks, write_data);
}
