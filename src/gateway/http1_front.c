/* HTTP/1.1 and 1.0 from a client: one request at a time, in the order sent. */
#include "catraca/http/http1.h"
#include "client.h"
#include "exchange.h"

#include <stdlib.h>

/* A client that has half-closed and one that has left look alike until they are written to. */
#define PRESENCE_CHECK (200 * MILLISECOND)
#define GONE_AFTER_SILENCE SECOND

enum phase {
    PHASE_IDLE,
    PHASE_HEAD,
    PHASE_BODY,    /* with no exchange, the rest of the body is dropped */
    PHASE_WAITING, /* the request is read, and the answer is not all written */
    PHASE_TUNNEL,
};

struct http1_front {
    struct front front;
    enum phase phase;
    size_t scanned;
    struct http1_body body;
    int version;
    bool wants_close, keep_alive, expects_continue;
    bool paused, pipelined;
    bool head_sent, chunked, ends_by_closing, prefix_sent;
    int64_t gone_at; /* for a client that closed in the middle of its answer; else 0 */
};

static struct http1_front *http1_of(const struct front *front)
{
    return CONTAINER_OF(front, struct http1_front, front);
}

static void set_paused(struct http1_front *http1, bool paused)
{
    if (paused != http1->paused)
        (paused ? stream_pause : stream_resume)(http1->front.client->stream);
    http1->paused = paused;
}

/* The answer is all in the stream's hands. */
static void move_on(struct http1_front *http1)
{
    struct client *client = http1->front.client;
    struct worker *worker = client->worker;
    client->idle_since = loop_now(worker->loop);
    if (!http1->keep_alive || client->at_end || worker->state >= WORKER_CLOSING) {
        client_finish(client, !http1->wants_close || http1->phase != PHASE_WAITING || http1->pipelined);
    } else if (http1->phase == PHASE_BODY || stream_is_congested(client->stream)) {
        timer_set(&client->timer, worker_timeouts(worker)->body);
        set_paused(http1, http1->phase != PHASE_BODY);
    } else {
        http1->phase = PHASE_IDLE;
        timer_set(&client->timer, worker_timeouts(worker)->idle);
        set_paused(http1, false);
    }
}

/* The answer */

static void write_head(struct http1_front *http1, const struct http_response *response)
{
    struct stream *stream = http1->front.client->stream;
    struct buffer rest = {0};
    http1_write_response(http1->prefix_sent ? &rest : stream_output(stream), response, http1->version);
    if (!http1->prefix_sent)
        return;
    http1->prefix_sent = false;
    if (rest.failed)
        stream_output(stream)->failed = true;
    else
        buffer_add(stream_output(stream), slice_skip(buffer_contents(&rest), strlen(HTTP1_STATUS_PREFIX)));
    buffer_free(&rest);
}

static void send_interim(struct front *front, struct http_response *response)
{
    struct http1_front *http1 = http1_of(front);
    if (http1->version == 10)
        return;
    http1->expects_continue &= response->status != 100;
    write_head(http1, response);
    stream_flush(front->client->stream);
}

/* Whether what is left of the request's body is short, and sure to come. */
static bool can_skip_body(const struct http1_front *http1, int status)
{
    return http1->phase != PHASE_BODY ||
           (http1->body.state == HTTP1_BODY_COUNTED && http1->body.remaining <= MAX_DISCARD &&
            !http1->expects_continue && status != 408);
}

static void send_head(struct front *front, struct http_response *response, bool has_body)
{
    struct http1_front *http1 = http1_of(front);
    bool tunnel = response->status == 101,
         open_ended = has_body && response->body_length == HTTP_LENGTH_UNKNOWN;
    http1->head_sent = true;
    http1->chunked = open_ended && !tunnel && http1->version != 10;
    http1->ends_by_closing = tunnel || (open_ended && !http1->chunked);
    http1->keep_alive &= !http1->ends_by_closing && can_skip_body(http1, response->status) &&
                         front->client->worker->state == WORKER_SERVING;
    response->chunked = http1->chunked;
    response->keep_alive = http1->keep_alive;
    write_head(http1, response);
    stream_flush_later(front->client->stream);
    if (tunnel) {
        http1->phase = PHASE_TUNNEL;
        set_paused(http1, false);
    }
}

static void send_body(struct front *front, slice piece, bool last, const struct http_headers *trailers)
{
    struct http1_front *http1 = http1_of(front);
    struct stream *stream = front->client->stream;
    if (http1->chunked && piece.length)
        http1_write_chunk_start(stream_output(stream), piece.length);
    stream_queue(stream, piece);
    if (http1->chunked) {
        if (piece.length)
            http1_write_chunk_end(stream_output(stream));
        if (last)
            http1_write_last_chunk(stream_output(stream), trailers);
        stream_flush_later(stream);
    }
    if (http1->gone_at)
        http1->gone_at = loop_now(front->client->worker->loop) + GONE_AFTER_SILENCE;
    if (last) {
        front->exchange = NULL;
        move_on(http1);
    }
}

static void cut(struct front *front)
{
    struct http1_front *http1 = http1_of(front);
    front->exchange = NULL;
    stream_flush(front->client->stream);
    if (http1->ends_by_closing)
        stream_reset_on_close(front->client->stream);
    client_close(front->client);
}

static void set_reading(struct front *front, bool reading)
{
    set_paused(http1_of(front), !reading);
}

static bool is_congested(const struct front *front)
{
    return stream_is_congested(front->client->stream);
}

static int64_t send_silence(const struct front *front)
{
    return stream_send_silence(front->client->stream);
}

/* The request */

static void begin_exchange(struct http1_front *http1, slice head, int status)
{
    struct exchange *exchange = exchange_create(&http1->front);
    if (!exchange) {
        client_close(http1->front.client);
        return;
    }
    struct http_request *request = &exchange->request;
    if (!status) {
        head = arena_copy(&exchange->arena, head);
        status = head.data ? http1_parse_request(head, request) : 503;
    }
    *http1 = (struct http1_front){
        .front = http1->front,
        .phase = request->body_length && !status ? PHASE_BODY : PHASE_WAITING,
        .body = http1_request_body(request),
        .version = request->version,
        .wants_close = !request->keep_alive && !status,
        .keep_alive = request->keep_alive && !status,
        .expects_continue = request->expects_continue,
    };
    timer_clear(&http1->front.client->timer);
    exchange_start(exchange, status);
}

/* Each of these takes what it can from `input`, and returns whether to go on. */

static bool read_head(struct http1_front *http1, slice *input)
{
    struct client *client = http1->front.client;
    while (slice_starts_with(*input, SLICE("\r\n")))
        *input = slice_skip(*input, 2);
    if (slice_starts_with(SLICE("\r"), *input))
        return false;

    /* A TLS hello on a plain port has no line to wait for. */
    enum http1_progress progress =
        http_is_token(slice_first(*input, 1)) ? http1_find_head(*input, &http1->scanned) : HTTP1_MALFORMED;
    if (progress == HTTP1_MORE) {
        if (http1->phase == PHASE_IDLE)
            timer_set(&client->timer, worker_timeouts(client->worker)->header);
        http1->phase = PHASE_HEAD;
        return false;
    }
    slice head = slice_first(*input, http1->scanned);
    *input = slice_skip(*input, head.length);
    begin_exchange(http1, head, progress == HTTP1_DONE ? 0 : progress == HTTP1_TOO_LARGE ? 431 : 400);
    return true;
}

static bool read_body(struct http1_front *http1, slice *input)
{
    struct exchange *exchange = http1->front.exchange;
    slice piece;
    enum http1_progress progress =
        http1_read_body(&http1->body, input, &piece, exchange ? &exchange->trailers : NULL);
    if (progress == HTTP1_MORE && !piece.length)
        return false;
    http1->expects_continue = false;
    if (progress != HTTP1_MORE)
        http1->phase = PHASE_WAITING;
    if (!exchange) { /* only a counted body is skipped, and that cannot be malformed */
        if (progress == HTTP1_DONE)
            move_on(http1);
    } else if (progress == HTTP1_MORE || progress == HTTP1_DONE) {
        exchange_receive(exchange, piece, progress == HTTP1_DONE);
    } else {
        http1->keep_alive = http1->wants_close = false;
        if (exchange->trailers.failed)
            exchange_fail_for_memory(exchange);
        else
            exchange_fail(exchange, progress == HTTP1_TOO_LARGE ? 431 : 400, SLICE("bad_chunks"));
    }
    return true;
}

static bool read_tunnel(struct http1_front *http1, slice *input)
{
    exchange_receive(http1->front.exchange, *input, false);
    *input = slice_skip(*input, input->length);
    return false;
}

static bool hold_input(struct http1_front *http1, slice *input)
{
    (void)input;
    http1->pipelined = true;
    set_paused(http1, true);
    return false;
}

static size_t on_input(void *argument, slice bytes)
{
    static bool (*const readers[])(struct http1_front *, slice *) = {
        [PHASE_IDLE] = read_head,     [PHASE_HEAD] = read_head,     [PHASE_BODY] = read_body,
        [PHASE_WAITING] = hold_input, [PHASE_TUNNEL] = read_tunnel,
    };
    struct client *client = argument;
    struct http1_front *http1 = client->state;
    slice input = bytes;
    while (input.length && client->protocol && !http1->paused && readers[http1->phase](http1, &input))
        continue;
    return bytes.length - input.length;
}

/* The connection */

static void on_ended(void *argument)
{
    struct client *client = argument;
    struct http1_front *http1 = client->state;
    client->at_end = true;
    if (http1->phase == PHASE_TUNNEL) {
        exchange_receive(http1->front.exchange, SLICE(""), true);
    } else if (!http1->front.exchange) {
        client_finish(client, false);
    } else if (http1->phase == PHASE_BODY) {
        client_close(client);
    } else {
        /* Those that half-close do so with their request, not in the middle of its answer. */
        http1->gone_at = http1->head_sent ? loop_now(client->worker->loop) + GONE_AFTER_SILENCE : 0;
        timer_set(&client->timer, PRESENCE_CHECK);
    }
}

static void on_drained(void *argument)
{
    struct client *client = argument;
    struct http1_front *http1 = client->state;
    if (http1->front.exchange)
        exchange_pace(http1->front.exchange);
    else if (http1->phase == PHASE_WAITING)
        move_on(http1);
}

/* Any answer begins with the same few bytes. Sent early, they draw a reset from a client that has left. */
static void check_presence(struct http1_front *http1)
{
    struct client *client = http1->front.client;
    bool silent = http1->gone_at && loop_now(client->worker->loop) >= http1->gone_at;
    if (stream_was_reset(client->stream) || (silent && !stream_is_congested(client->stream))) {
        client_close(client);
        return;
    }
    if (!http1->head_sent && !http1->prefix_sent) {
        http1->prefix_sent = true;
        stream_write(client->stream, SLICE(HTTP1_STATUS_PREFIX));
    }
    timer_set(&client->timer, PRESENCE_CHECK);
}

static void expired(struct client *client)
{
    struct http1_front *http1 = client->state;
    if (http1->phase == PHASE_HEAD)
        begin_exchange(http1, SLICE_NONE, 408);
    else if (http1->phase == PHASE_TUNNEL)
        on_ended(client); /* it came before the switch */
    else if (http1->front.exchange)
        check_presence(http1);
    else if (http1->phase == PHASE_IDLE)
        client_finish(client, false);
    else if (!client_is_still_reading(client))
        client_close(client);
}

static void drain(struct client *client)
{
    const struct http1_front *http1 = client->state;
    if (http1->phase == PHASE_IDLE && client->worker->state == WORKER_CLOSING)
        client_finish(client, false);
}

static bool is_dawdling(const struct client *client)
{
    const struct http1_front *http1 = client->state;
    return !http1->front.exchange || exchange_is_dawdling(http1->front.exchange);
}

static void detach(struct client *client)
{
    struct http1_front *http1 = client->state;
    struct exchange *exchange = http1->front.exchange;
    http1->front.exchange = NULL;
    if (exchange && http1->ends_by_closing)
        stream_reset_on_close(client->stream);
    if (exchange)
        exchange_abandon(exchange);
}

const struct stream_handler *http1_front_open(struct client *client)
{
    static const struct front_methods methods = {send_interim, send_head,    send_body,   cut,
                                                 set_reading,  is_congested, send_silence};
    static const struct protocol protocol = {expired, drain, is_dawdling, detach};
    static const struct stream_handler handler = {
        .input = on_input, .ended = on_ended, .failed = client_on_failed, .drained = on_drained};
    struct http1_front *http1 = malloc(sizeof *http1);
    if (!http1)
        return NULL;
    /* The first head is already under the header timeout, from when the connection was accepted. */
    *http1 = (struct http1_front){.front = {&methods, client, NULL}, .phase = PHASE_HEAD};
    client->protocol = &protocol;
    client->state = http1;
    client->free_state = free;
    return &handler;
}
