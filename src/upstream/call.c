#include "catraca/upstream/call.h"

#include "balancer.h"

#include <errno.h>

enum { MAX_REPLAY = 64 * 1024 }; /* of a body kept in case its pooled connection is dead */

#define SHORTAGE_RETRY (10 * MILLISECOND)

struct shortage {
    struct upstream_call *call;
    struct timer retry;
    int64_t until;
};

static const struct stream_handler call_handler;

static struct arena *arena_of(const struct upstream_call *call)
{
    return call->request->headers.arena;
}

static bool is_tunnel(const struct upstream_call *call)
{
    return call->response.status == 101;
}

static void release_connection(struct upstream_call *call, bool clean)
{
    if (call->connection)
        (clean ? connection_keep : connection_close)(call->connection);
    if (call->member)
        balancer_return(call->balancer, call->member);
    call->connection = NULL;
    call->member = NULL;
    call->connected = false;
}

void upstream_call_cancel(struct upstream_call *call)
{
    release_connection(call, false);
    buffer_free(&call->kept);
    if (call->shortage)
        timer_stop(&call->shortage->retry);
}

static void fail(struct upstream_call *call, int status, const char *reason)
{
    upstream_call_cancel(call);
    call->handler->failed(call, status, reason);
}

/* The request */

static bool may_replay(const struct upstream_call *call)
{
    return call->reused && !call->heard && http_method_is_idempotent(call->request->method);
}

static void send_head(struct upstream_call *call)
{
    const struct endpoint *endpoint = call->member->endpoint;
    struct stream *stream = call->connection->stream;
    slice host = endpoint->host_header.data ? endpoint->host_header : call->request->host;
    call->connected = call->sent = true;
    call->paused = false;
    http1_write_request(stream_output(stream), call->request, host.length ? host : endpoint->authority);
    stream_output(stream)->failed |= call->kept.failed;
    stream_queue(stream, buffer_contents(&call->kept));
    if (!may_replay(call))
        buffer_free(&call->kept);
}

static bool try_member(struct upstream_call *call, struct member *member, bool may_reuse)
{
    const struct http_request *request = call->request;
    bool idempotent = http_method_is_idempotent(request->method);
    if (idempotent && (request->body_length == HTTP_LENGTH_UNKNOWN || request->body_length > MAX_REPLAY))
        may_reuse = false;
    call->member = member;
    call->connection = may_reuse ? origin_take_idle(member->origin, !idempotent) : NULL;
    call->reused = call->connection;
    if (!call->reused)
        return (call->connection =
                    origin_connect(member->origin, call->connect_timeout, &call_handler, call));
    stream_set_handler(call->connection->stream, &call_handler, call);
    send_head(call);
    return true;
}

bool upstream_call_start(struct upstream_call *call)
{
    call->request_done = call->request->body_length == 0;
    call->response.headers.arena = call->trailers.arena = arena_of(call);
    if (try_member(call, balancer_pick(call->balancer, NULL), true))
        return true;
    upstream_call_cancel(call);
    return false;
}

bool upstream_call_send(struct upstream_call *call, slice piece, bool last,
                        const struct http_headers *trailers)
{
    int64_t promised = is_tunnel(call) ? HTTP_LENGTH_UNKNOWN : call->request->body_length;
    bool chunked = promised == HTTP_LENGTH_UNKNOWN && !is_tunnel(call);
    call->body_sent += (int64_t)piece.length;
    if (promised != HTTP_LENGTH_UNKNOWN && (last ? call->body_sent != promised : call->body_sent > promised))
        return false;
    call->request_done = last;

    struct stream *stream = call->connected ? call->connection->stream : NULL;
    struct buffer *out = stream ? stream_output(stream) : &call->kept;
    if (chunked && piece.length)
        http1_write_chunk_start(out, piece.length);
    if (piece.length && (!stream || may_replay(call)))
        buffer_add(&call->kept, piece);
    if (stream)
        stream_queue(stream, piece);
    if (chunked && piece.length)
        http1_write_chunk_end(out);
    if (chunked && last)
        http1_write_last_chunk(out, trailers);
    if (stream && chunked)
        stream_flush_later(stream);
    if (stream && last && is_tunnel(call))
        stream_shutdown(stream);
    return true;
}

bool upstream_call_is_congested(const struct upstream_call *call)
{
    return !call->connected || stream_is_congested(call->connection->stream);
}

static void on_drained(void *argument)
{
    struct upstream_call *call = argument;
    if (call->handler->writable)
        call->handler->writable(call);
}

static void on_connected(void *call)
{
    send_head(call);
    on_drained(call);
}

/* Trying again */

static void try_again(struct upstream_call *call, bool may_reuse, int status, const char *reason)
{
    release_connection(call, false);
    struct member *member = balancer_pick(call->balancer, call->tried);
    if (!member)
        fail(call, status, reason);
    else if (!try_member(call, member, may_reuse))
        fail(call, 503, strerror(ENOMEM));
    else if (call->connected)
        on_drained(call); /* a pooled connection does not announce itself, and the body is waiting */
}

static void on_shortage_retry(struct timer *timer)
{
    try_again(CONTAINER_OF(timer, struct shortage, retry)->call, true, 503, strerror(EMFILE));
}

/* The upstream is not at fault, and another request will soon give a connection back. */
static void await_descriptor(struct upstream_call *call, const char *reason)
{
    struct upstream_pool *pool = call->balancer->pool;
    struct loop *loop = pool->loop;
    if (!call->shortage && (call->shortage = arena_take(arena_of(call), sizeof *call->shortage))) {
        call->shortage->call = call;
        call->shortage->until = loop_now(loop) + call->connect_timeout;
        timer_init(&call->shortage->retry, loop, on_shortage_retry);
    }
    if (!call->shortage || loop_now(loop) >= call->shortage->until) {
        fail(call, 503, reason);
        return;
    }
    release_connection(call, false);
    upstream_pool_trim(pool, 0);
    if (pool->relief)
        task_defer(loop, pool->relief);
    timer_set(&call->shortage->retry, SHORTAGE_RETRY);
}

static void on_connect_failed(struct upstream_call *call, const char *reason)
{
    int error = stream_error(call->connection->stream);
    if (error == EMFILE || error == ENFILE) {
        await_descriptor(call, reason);
        return;
    }
    member_failed(call->member, reason);
    if (!call->tried && !(call->tried = arena_array(arena_of(call), call->balancer->count, sizeof(bool)))) {
        fail(call, 503, strerror(ENOMEM));
        return;
    }
    call->tried[call->member - call->balancer->members] = true;
    try_again(call, true, error == ETIMEDOUT ? 504 : 502, reason);
}

static void on_failed(void *argument, const char *reason)
{
    struct upstream_call *call = argument;
    if (!call->connected) {
        on_connect_failed(call, reason);
    } else if (may_replay(call)) {
        try_again(call, false, 502, reason);
    } else {
        if (!call->response.status && (call->heard || !call->reused))
            member_failed(call->member, reason);
        fail(call, 502, reason);
    }
}

int64_t upstream_call_overdue(struct upstream_call *call, int64_t patience)
{
    if (!call->connected)
        return patience;
    int64_t silence = call->body_sent ? stream_send_silence(call->connection->stream) : patience;
    if (silence < patience)
        return patience - silence;
    if (!call->response.status)
        member_failed(call->member, "it did not answer in time");
    return 0;
}

/* The answer */

static bool read_interim(struct upstream_call *call, slice head)
{
    struct arena arena = {0};
    struct http_response response = {.headers.arena = &arena};
    bool parsed = http1_parse_response(head, &response);
    if (parsed && call->handler->interim)
        call->handler->interim(call, &response);
    arena_free(&arena);
    return parsed;
}

static bool read_final_head(struct upstream_call *call, slice head)
{
    struct http_response response = {.headers.arena = arena_of(call)};
    head = arena_copy(arena_of(call), head);
    if (!head.data || !http1_parse_response(head, &response) ||
        (response.status == 101 &&
         !(call->request->upgrade.data && slice_equal_nocase(response.upgrade, call->request->upgrade))))
        return false;
    call->response = response;
    call->body = http1_response_body(&response, call->request->method);

    /* A server that did not expect a body may have taken it for another request. */
    if (call->body_sent && (slice_equal(call->request->method, SLICE("GET")) ||
                            slice_equal(call->request->method, SLICE("HEAD"))))
        response.keep_alive = false;
    call->reusable = response.keep_alive;
    member_answered(call->member);
    call->handler->head(call);
    return true;
}

/* Each of these two returns whether to go on reading. */
static bool read_head(struct upstream_call *call, slice *input)
{
    enum http1_progress progress = http1_find_head(*input, &call->scanned);
    if (progress == HTTP1_MORE)
        return false;
    slice head = slice_first(*input, call->scanned), status = head;
    *input = slice_skip(*input, call->scanned);
    call->scanned = 0;
    slice_cut(&status, ' ');
    bool interim = slice_starts_with(status, SLICE("1")) && !slice_starts_with(status, SLICE("101"));
    if (progress != HTTP1_DONE || !(interim ? read_interim : read_final_head)(call, head))
        on_failed(call, "its answer is not valid HTTP");
    return true;
}

static void finish(struct upstream_call *call, slice piece, bool nothing_follows)
{
    struct stream *stream = call->connection->stream;
    release_connection(call, nothing_follows && call->reusable && call->request_done &&
                                 !stream_is_congested(stream) && !buffer_length(stream_output(stream)));
    call->handler->body(call, piece, true);
}

static bool read_body(struct upstream_call *call, slice *input)
{
    slice piece;
    enum http1_progress progress = http1_read_body(&call->body, input, &piece, &call->trailers);
    if (progress == HTTP1_DONE)
        finish(call, piece, !input->length);
    else if (progress != HTTP1_MORE)
        fail(call, 502, "its answer's chunks are malformed");
    else if (piece.length)
        call->handler->body(call, piece, false);
    return piece.length;
}

static size_t on_input(void *argument, slice bytes)
{
    struct upstream_call *call = argument;
    slice input = bytes;
    call->heard = true;
    buffer_free(&call->kept);
    while (call->connected && (call->response.status ? read_body : read_head)(call, &input))
        continue;
    return bytes.length - input.length;
}

static void on_ended(void *argument)
{
    struct upstream_call *call = argument;
    if (call->body.state == HTTP1_BODY_UNTIL_CLOSE)
        finish(call, SLICE(""), false);
    else
        on_failed(call, "it closed the connection before the end of its answer");
}

void upstream_call_pause(struct upstream_call *call, bool paused)
{
    if (call->connected && paused != call->paused) {
        call->paused = paused;
        (paused ? stream_pause : stream_resume)(call->connection->stream);
    }
}

static const struct stream_handler call_handler = {.input = on_input,
                                                   .ended = on_ended,
                                                   .failed = on_failed,
                                                   .connected = on_connected,
                                                   .drained = on_drained};
