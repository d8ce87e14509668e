/* The HTTP/1.1 transport: one request at a time on each connection. */
#include "origin.h"

enum {
    WORTH_SPLICING = 64 * 1024, /* of a body; once begun, splicing goes on to its end */
    HEAD_READ = 2048,           /* for the head of an answer that is likely to be spliced */
};

static struct connection *connection_of(const struct upstream_stream *lent)
{
    return CONTAINER_OF(lent, struct connection, lent);
}

static bool send_head(struct upstream_stream *lent, const struct http_request *request)
{
    struct stream *stream = connection_of(lent)->stream;
    http1_write_request(stream_output(stream), request, request->host);
    stream_flush_later(stream);
    return !stream_output(stream)->failed;
}

static void send_body(struct upstream_stream *lent, slice piece, bool last)
{
    const struct upstream_call *call = lent->call;
    struct stream *stream = connection_of(lent)->stream;
    bool tunnel = call->response.status == 101;
    bool chunked = !tunnel && call->request->body_length == HTTP_LENGTH_UNKNOWN;
    struct buffer after = {0};
    if (chunked)
        http1_frame_chunk(stream_output(stream), &after, piece.length, last, call->request_trailers);
    stream_queue(stream, piece, &after);
    if (tunnel && last)
        stream_shutdown(stream);
}

static bool is_congested(const struct upstream_stream *lent)
{
    return stream_is_congested(connection_of(lent)->stream);
}

static int64_t send_silence(const struct upstream_stream *lent)
{
    return stream_send_silence(connection_of(lent)->stream);
}

static void pace(struct upstream_stream *lent)
{
    if (lent->paused)
        stream_pause(connection_of(lent)->stream);
    else
        stream_resume(connection_of(lent)->stream);
}

static void stop(struct upstream_stream *lent)
{
    stream_shutdown(connection_of(lent)->stream);
}

static void release(struct upstream_stream *lent)
{
    struct connection *connection = connection_of(lent);
    if (connection->state == HTTP1_REUSABLE)
        connection_keep(connection);
    else
        connection_close(connection);
}

const struct transport http1_transport = {send_head, send_body, is_congested, send_silence,
                                          pace,      stop,      release};

static void on_failed(void *argument, const char *reason)
{
    struct connection *connection = argument;
    struct upstream_call *call = connection->lent.call;
    if (!call)
        connection_close(connection);
    else if (connection->lent.is_open)
        call_failed(call,
                    connection->idle_since && connection->state == HTTP1_AWAITING ? FAILURE_STALE
                                                                                  : FAILURE_BROKEN,
                    reason);
    else
        call_failed(call, failure_to_connect(connection->stream), reason);
}

static void begin_answer(struct connection *connection, struct http_response *response)
{
    struct upstream_call *call = connection->lent.call;
    const struct http_request *request = call->request;
    if (response->status == 101)
        response->body_length = HTTP_LENGTH_UNKNOWN; /* whatever it says: raw bytes follow */

    /* A server that did not expect a body may have taken it for another request. */
    bool sent_odd_body = call->body_sent && (slice_equal(request->method, SLICE("GET")) ||
                                             slice_equal(request->method, SLICE("HEAD")));
    connection->keeps_alive = response->keep_alive && !sent_odd_body;
    connection->state = HTTP1_IN_BODY;
    connection->has_spliced = false;
    connection->body = http1_response_body(response, request->method);
    call_head(call, response);
}

/* Returns whether to go on reading. */
static bool read_head(struct connection *connection, slice *input)
{
    struct upstream_call *call = connection->lent.call;
    connection->state = HTTP1_IN_HEAD;
    enum http1_progress progress = http1_find_head(*input, &connection->scanned);
    if (progress == HTTP1_MORE)
        return false;
    slice head = slice_first(*input, connection->scanned);
    *input = slice_skip(*input, head.length);
    connection->scanned = 0;

    /* There may be any number of interim answers, so they do not go in the request's arena. */
    slice status = head;
    slice_cut(&status, ' ');
    bool interim = slice_starts_with(status, SLICE("1")) && !slice_starts_with(status, SLICE("101"));
    struct arena scratch = {0};
    struct http_response response = {.headers.arena = interim ? &scratch : call->trailers.arena};
    slice offered = call->request->upgrade;
    if (progress != HTTP1_DONE || !(head = arena_copy(response.headers.arena, head)).data ||
        !http1_parse_response(head, &response) ||
        (response.status == 101 && !(offered.data && slice_equal_nocase(response.upgrade, offered))))
        call_failed(call, FAILURE_BROKEN,
                    response.headers.repeated & HTTP_FIELD(HTTP_CONTENT_LENGTH)
                        ? "its answer is not valid HTTP, and repeats Content-Length"
                        : "its answer is not valid HTTP");
    else if (interim)
        call_interim(call, &response);
    else
        begin_answer(connection, &response);
    arena_free(&scratch);
    return true;
}

static void read_body(struct connection *connection, slice *input)
{
    struct upstream_call *call = connection->lent.call;
    slice piece;
    enum http1_progress progress = http1_join_body(&connection->body, input, &piece, &call->trailers);
    if (progress == HTTP1_DONE && !input->length && connection->keeps_alive && call->request_done &&
        call->state == CALL_RECEIVING && !stream_is_congested(connection->stream) &&
        !buffer_length(stream_output(connection->stream)))
        connection->state = HTTP1_REUSABLE;
    if (piece.length || progress == HTTP1_DONE)
        call_body(call, piece, progress == HTTP1_DONE);
    if (progress != HTTP1_DONE && progress != HTTP1_MORE && call->stream)
        call_failed(call, FAILURE_BROKEN, "its answer's chunks are malformed");
}

/* False when the input must be read as usual. */
static bool splice_body(struct connection *connection)
{
    struct upstream_call *call = connection->lent.call;
    struct http1_body *body = &connection->body;
    if (!call || connection->state != HTTP1_IN_BODY || body->state != HTTP1_BODY_COUNTED ||
        (body->remaining < WORTH_SPLICING && !connection->has_spliced) || connection->lent.paused ||
        !call->handler->splice)
        return false;
    size_t count = call->handler->splice(call, connection->stream, (size_t)body->remaining);
    if (!count)
        return false;
    connection->has_spliced = true;
    if ((body->remaining -= (int64_t)count)) {
        call_body(call, SLICE(""), false);
    } else {
        body->state = HTTP1_BODY_DONE;
        read_body(connection, &SLICE(""));
    }
    return true;
}

static size_t before_read(void *argument)
{
    struct connection *connection = argument;
    if (connection->state == HTTP1_AWAITING && connection->has_spliced)
        return HEAD_READ;
    return splice_body(connection) ? 0 : SIZE_MAX;
}

static size_t on_input(void *argument, slice bytes)
{
    struct connection *connection = argument;
    const struct upstream_call *call = connection->lent.call;
    slice input = bytes;
    if (!call)
        connection_close(connection);
    /* The connection is gone once the call has released it. */
    while (call && call->stream && connection->state != HTTP1_IN_BODY && read_head(connection, &input))
        continue;
    if (call && call->stream && connection->state == HTTP1_IN_BODY)
        read_body(connection, &input);
    if (call && call->stream && bytes.length == HEAD_READ)
        splice_body(connection); /* the rest is probably here already */
    return bytes.length - input.length;
}

static void on_ended(void *argument)
{
    struct connection *connection = argument;
    if (connection->body.state == HTTP1_BODY_UNTIL_CLOSE)
        call_body(connection->lent.call, SLICE(""), true);
    else
        on_failed(connection, "it closed the connection before the end of its answer");
}

static void on_connected(void *argument)
{
    struct connection *connection = argument;
    connection->lent.is_open = true;
    call_connected(connection->lent.call);
}

static void on_drained(void *argument)
{
    struct connection *connection = argument;
    if (connection->lent.call)
        call_writable(connection->lent.call);
}

const struct stream_handler http1_handler = {on_input,     on_ended,   on_failed,
                                             on_connected, on_drained, before_read};
