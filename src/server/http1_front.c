/* HTTP/1.1 and 1.0 from a client: one request at a time, in the order sent. */
#include "front.h"

#include "catraca/base/state.h"
#include "catraca/http/http1.h"

/* A client that has half-closed and one that has left look alike until they are written to. */
#define HALF_CLOSE_DELAY \
    (20 * MILLISECOND) /* the most between a request and a half-close that is sent with it */
#define PRESENCE_CHECK (200 * MILLISECOND)
#define GONE_AFTER_SILENCE SECOND

enum reading {
    READING_IDLE,
    READING_HEAD,
    READING_BODY, /* with no inbound, the rest of the body is dropped */
    READING_DONE, /* the request is read, and the answer is not all written */
    READING_TUNNEL,
};

enum writing {
    WRITING_NOTHING,
    WRITING_PREFIX, /* the first bytes of the status line went early: see check_presence */
    WRITING_COUNTED,
    WRITING_CHUNKED,
    WRITING_UNTIL_CLOSE,
};

/* What becomes of the connection after this answer. */
enum afterwards {
    KEEP_ALIVE,
    CLOSE_AT_ONCE,     /* the client asked for that, and has sent nothing more */
    CLOSE_AFTER_INPUT, /* the client may still be sending */
};

struct http1_front {
    struct front front;
    enum reading reading;
    enum writing writing;
    enum afterwards afterwards;
    size_t scanned;
    struct http1_body body;
    int version;
    bool expects_continue;
    int64_t gone_at; /* for a client that closed in the middle of its answer; else 0 */
};

static struct http1_front *http1_of(const struct front *front)
{
    return CONTAINER_OF(front, struct http1_front, front);
}

static void set_reading_state(struct http1_front *http1, enum reading reading)
{
    static const state_set transitions[] = {
        [READING_IDLE] = STATE(READING_HEAD) | STATE(READING_BODY) | STATE(READING_DONE),
        [READING_HEAD] = STATE(READING_BODY) | STATE(READING_DONE),
        [READING_BODY] = STATE(READING_DONE),
        [READING_DONE] = STATE(READING_IDLE) | STATE(READING_TUNNEL),
    };
    STATE_CHANGE(http1->reading, reading, transitions);
}

static void set_writing_state(struct http1_front *http1, enum writing writing)
{
    static const state_set transitions[] = {
        [WRITING_NOTHING] = STATE(WRITING_PREFIX) | STATE(WRITING_COUNTED) | STATE(WRITING_CHUNKED) |
                            STATE(WRITING_UNTIL_CLOSE),
        [WRITING_PREFIX] = STATE(WRITING_NOTHING),
        [WRITING_COUNTED] = STATE(WRITING_NOTHING),
        [WRITING_CHUNKED] = STATE(WRITING_NOTHING),
        [WRITING_UNTIL_CLOSE] = STATE(WRITING_NOTHING),
    };
    STATE_CHANGE(http1->writing, writing, transitions);
}

static void set_reading(struct front *front, bool reading)
{
    if (reading)
        stream_resume(front->client->stream);
    else
        stream_pause(front->client->stream);
}

/* The answer is all in the stream's hands. */
static void move_on(struct http1_front *http1)
{
    struct client *client = http1->front.client;
    client->idle_since = server_now(client->server);
    if (http1->afterwards != KEEP_ALIVE || stream_has_ended(client->stream) ||
        client->server->state >= SERVER_CLOSING) {
        client_finish(client, http1->afterwards != CLOSE_AT_ONCE || http1->reading != READING_DONE,
                      REASON_NONE);
    } else if (http1->reading == READING_BODY || stream_is_congested(client->stream)) {
        timer_set(&client->timer, client_timeouts(client)->body);
        set_reading(&http1->front, http1->reading == READING_BODY);
    } else {
        set_reading_state(http1, READING_IDLE);
        timer_set(&client->timer, client_timeouts(client)->idle);
        set_reading(&http1->front, true);
    }
}

/* The answer */

static void write_head(struct http1_front *http1, const struct http_response *response)
{
    struct buffer *output = stream_output(http1->front.client->stream);
    if (http1->writing != WRITING_PREFIX) {
        http1_write_response(output, response, http1->version);
        return;
    }
    set_writing_state(http1, WRITING_NOTHING);
    struct buffer whole = {0};
    http1_write_response(&whole, response, http1->version);
    if (whole.failed)
        output->failed = true;
    else
        buffer_add(output, slice_skip(buffer_contents(&whole), strlen(HTTP1_STATUS_PREFIX)));
    buffer_free(&whole);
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
    return http1->reading != READING_BODY ||
           (http1->body.state == HTTP1_BODY_COUNTED && http1->body.remaining <= MAX_DISCARD &&
            !http1->expects_continue && status != 408);
}

static enum writing framing_of(const struct http1_front *http1, const struct http_response *response,
                               bool has_body)
{
    if (response->status == 101)
        return WRITING_UNTIL_CLOSE;
    if (!has_body || response->body_length != HTTP_LENGTH_UNKNOWN)
        return WRITING_COUNTED;
    return http1->version == 10 ? WRITING_UNTIL_CLOSE : WRITING_CHUNKED;
}

static void send_head(struct front *front, struct http_response *response, bool has_body)
{
    struct http1_front *http1 = http1_of(front);
    enum writing framing = framing_of(http1, response, has_body);
    if (http1->afterwards == KEEP_ALIVE &&
        (framing == WRITING_UNTIL_CLOSE || !can_skip_body(http1, response->status) ||
         front->client->giving_way || front->client->server->state != SERVER_SERVING))
        http1->afterwards = CLOSE_AFTER_INPUT;
    response->chunked = framing == WRITING_CHUNKED;
    response->keep_alive = http1->afterwards == KEEP_ALIVE;
    write_head(http1, response);
    set_writing_state(http1, framing);
    stream_flush_later(front->client->stream);
    if (response->status == 101) {
        set_reading_state(http1, READING_TUNNEL);
        set_reading(front, true);
    }
}

static void note_output(struct http1_front *http1)
{
    if (http1->gone_at)
        http1->gone_at = server_now(http1->front.client->server) + GONE_AFTER_SILENCE;
}

static size_t splice_body(struct front *front, struct stream *source, size_t most)
{
    note_output(http1_of(front));
    return http1_of(front)->writing == WRITING_COUNTED ? stream_splice(source, front->client->stream, most)
                                                       : 0;
}

static void send_body(struct front *front, slice piece, bool last, const struct http_headers *trailers)
{
    struct http1_front *http1 = http1_of(front);
    struct stream *stream = front->client->stream;
    struct buffer after = {0};
    if (http1->writing == WRITING_CHUNKED)
        http1_frame_chunk(stream_output(stream), &after, piece.length, last, trailers);
    stream_queue(stream, piece, &after);
    note_output(http1);
    if (last) {
        front->inbound = NULL;
        set_writing_state(http1, WRITING_NOTHING);
        move_on(http1);
    }
}

static void cut(struct front *front)
{
    front->inbound = NULL;
    stream_flush(front->client->stream);
    client_close(front->client, REASON_NONE, NULL);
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

static void begin_request(struct http1_front *http1, slice head, int status)
{
    struct inbound *inbound = inbound_create(&http1->front);
    if (!inbound) {
        client_close(http1->front.client, REASON_OUT_OF_MEMORY, NULL);
        return;
    }
    struct http_request *request = &inbound->request;
    if (!status) {
        head = arena_copy(&inbound->arena, head);
        status = head.data ? http1_parse_request(head, request) : 503;
    }
    set_reading_state(http1, request->body_length && !status ? READING_BODY : READING_DONE);
    http1->afterwards = status ? CLOSE_AFTER_INPUT : request->keep_alive ? KEEP_ALIVE : CLOSE_AT_ONCE;
    http1->scanned = 0;
    http1->body = http1_request_body(request);
    http1->version = request->version;
    http1->expects_continue = request->expects_continue;
    timer_clear(&http1->front.client->timer);
    inbound_start(inbound, status);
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
        if (http1->reading == READING_IDLE) {
            timer_set(&client->timer, client_timeouts(client)->header);
            set_reading_state(http1, READING_HEAD);
        }
        return false;
    }
    slice head = slice_first(*input, http1->scanned);
    *input = slice_skip(*input, head.length);
    int status = progress == HTTP1_DONE ? 0 : 400;
    if (progress == HTTP1_TOO_LARGE)
        status = memchr(head.data, '\n', head.length) ? 431 : 414;
    begin_request(http1, head, status);
    return true;
}

static bool read_body(struct http1_front *http1, slice *input)
{
    struct inbound *inbound = http1->front.inbound;
    slice piece;
    enum http1_progress progress =
        http1_read_body(&http1->body, input, &piece, inbound ? &inbound->trailers : NULL);
    if (progress == HTTP1_MORE && !piece.length)
        return false;
    http1->expects_continue = false;
    if (progress != HTTP1_MORE)
        set_reading_state(http1, READING_DONE);
    if (!inbound) { /* only a counted body is skipped, and that cannot be malformed */
        if (progress == HTTP1_DONE)
            move_on(http1);
    } else if (progress == HTTP1_MORE || progress == HTTP1_DONE) {
        inbound_receive(inbound, piece, progress == HTTP1_DONE);
    } else {
        http1->afterwards = CLOSE_AFTER_INPUT;
        if (inbound->trailers.failed)
            inbound_fail(inbound, 503, REASON_OUT_OF_MEMORY);
        else
            inbound_fail(inbound, progress == HTTP1_TOO_LARGE ? 431 : 400, REASON_BAD_CHUNKS);
    }
    return true;
}

static bool read_input(struct http1_front *http1, slice *input)
{
    switch (http1->reading) {
    case READING_IDLE:
    case READING_HEAD:
        return read_head(http1, input);
    case READING_BODY:
        return read_body(http1, input);
    case READING_DONE: /* a pipelined request waits for this one's answer */
        if (http1->afterwards == CLOSE_AT_ONCE)
            http1->afterwards = CLOSE_AFTER_INPUT;
        set_reading(&http1->front, false);
        break;
    case READING_TUNNEL:
        inbound_receive(http1->front.inbound, *input, false);
        *input = slice_skip(*input, input->length);
        break;
    }
    return false;
}

static size_t on_input(void *argument, slice bytes)
{
    struct client *client = argument;
    slice input = bytes;
    while (input.length && client->state == CLIENT_SERVING && !stream_is_paused(client->stream) &&
           read_input(client->front, &input))
        continue;
    return bytes.length - input.length;
}

/* The connection */

/* A client that only half-closes does so with its request. Elsewhere the doubt is worth a probe, but here
 * each moment keeps a slot or a turn from someone else. */
static bool has_surely_left(const struct http1_front *http1)
{
    const struct inbound *inbound = http1->front.inbound;
    return inbound->is_stream ||
           (inbound->held[RESOURCE_WAITS] &&
            server_now(http1->front.client->server) - inbound->began > HALF_CLOSE_DELAY);
}

static void on_ended(void *argument)
{
    struct client *client = argument;
    struct http1_front *http1 = client->front;
    if (http1->reading == READING_TUNNEL) {
        inbound_receive(http1->front.inbound, SLICE(""), true);
    } else if (!http1->front.inbound) {
        client_finish(client, false, REASON_NONE);
    } else if (http1->reading == READING_BODY) {
        client_on_ended(client);
    } else if (has_surely_left(http1)) {
        client_close(client, REASON_NONE, NULL);
    } else {
        /* Those that half-close do so with their request, not in the middle of its answer. */
        if (http1->writing > WRITING_PREFIX)
            http1->gone_at = server_now(client->server) + GONE_AFTER_SILENCE;
        timer_set(&client->timer, PRESENCE_CHECK);
    }
}

static void on_drained(void *argument)
{
    struct client *client = argument;
    struct http1_front *http1 = client->front;
    if (http1->front.inbound)
        inbound_writable(http1->front.inbound);
    else if (http1->reading == READING_DONE)
        move_on(http1);
}

/* Any answer begins with the same few bytes. Sent early, they draw a reset from a client that has left. */
static void check_presence(struct http1_front *http1)
{
    struct client *client = http1->front.client;
    bool silent = http1->gone_at && server_now(client->server) >= http1->gone_at;
    if (stream_was_reset(client->stream) || (silent && !stream_is_congested(client->stream))) {
        client_close(client, REASON_CONNECTION_RESET, "it closed before its answer ended");
        return;
    }
    if (http1->writing == WRITING_NOTHING) {
        set_writing_state(http1, WRITING_PREFIX);
        buffer_add(stream_output(client->stream), SLICE(HTTP1_STATUS_PREFIX));
        stream_flush(client->stream);
    }
    timer_set(&client->timer, PRESENCE_CHECK);
}

static void expired(struct client *client)
{
    struct http1_front *http1 = client->front;
    if (http1->reading == READING_HEAD)
        begin_request(http1, SLICE_NONE, 408);
    else if (http1->reading == READING_TUNNEL)
        on_ended(client); /* the client's end came before the 101 */
    else if (http1->front.inbound)
        check_presence(http1);
    else if (http1->reading == READING_IDLE)
        client_finish(client, false, REASON_NONE);
    else if (!client_is_still_reading(client))
        client_close(client, REASON_CLIENT_TIMEOUT, NULL);
}

static void drain(struct client *client)
{
    const struct http1_front *http1 = client->front;
    if (http1->reading == READING_IDLE && client->server->state == SERVER_CLOSING)
        client_finish(client, false, REASON_NONE);
}

static bool is_idle(const struct client *client)
{
    const struct http1_front *http1 = client->front;
    return http1->reading == READING_IDLE;
}

static bool is_too_slow(const struct client *client)
{
    const struct http1_front *http1 = client->front;
    return !http1->front.inbound || inbound_is_too_slow(http1->front.inbound);
}

static void detach(struct client *client, enum reason reason)
{
    struct http1_front *http1 = client->front;
    struct inbound *inbound = http1->front.inbound;
    http1->front.inbound = NULL;
    if (http1->writing == WRITING_UNTIL_CLOSE)
        stream_reset_on_close(client->stream); /* an orderly end would pass for the end of the answer */
    if (inbound)
        inbound_abandon(inbound, reason);
}

const struct stream_handler *http1_front_open(struct client *client)
{
    static const struct front_methods methods = {send_interim, send_head,    send_body,    cut,
                                                 set_reading,  is_congested, send_silence, splice_body};
    static const struct protocol protocol = {expired, drain, is_too_slow, is_idle, detach, free};
    static const struct stream_handler handler = {
        .input = on_input, .ended = on_ended, .failed = client_on_failed, .drained = on_drained};
    struct http1_front *http1 = malloc(sizeof *http1);
    if (!http1)
        return NULL;
    /* The first head is already under the header timeout, from when the connection was accepted. */
    *http1 = (struct http1_front){.front = {&methods, client, NULL}, .reading = READING_HEAD};
    client->protocol = &protocol;
    client->front = http1;
    return &handler;
}
