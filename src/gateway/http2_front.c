#include "http2.h"

#include <stdlib.h>

enum {
    MAX_STREAMS = 128,
    STREAM_WINDOW = 256 * 1024,
    CONNECTION_WINDOW = 2 * 1024 * 1024, /* all that a client's paused uploads can make us hold */
    MAX_QUEUED_FRAMES = 1024,            /* for a client that sends and does not read */
};

static void set_timer(struct http2_front *http2)
{
    struct client *client = http2->client;
    const struct timeouts *timeouts = worker_timeouts(client->worker);
    int64_t now = loop_now(client->worker->loop);
    if (http2->head_began)
        timer_set(&client->timer, http2->head_began + timeouts->header - now);
    else if (http2->exchange_count)
        timer_clear(&client->timer);
    else if (LIST_EMPTY(&http2->streams))
        timer_set(&client->timer, client->idle_since + timeouts->idle - now);
    else
        timer_set(&client->timer, client->idle_since + timeouts->body - now);
}

static void write_frames(struct http2_front *http2)
{
    struct stream *stream = http2->client->stream;
    struct buffer *output = stream_output(stream);
    for (bool more = true; more && !http2->broken && !stream_is_congested(stream);) {
        const uint8_t *bytes;
        ssize_t length;
        while ((length = nghttp2_session_mem_send(http2->session, &bytes)) > 0)
            buffer_add(output, (slice){(const char *)bytes, (size_t)length});
        http2->broken |= length < 0 || output->failed;
        more = buffer_length(output) >= HTTP2_WRITE_SIZE;
        stream_flush(stream);
        more &= !buffer_length(output); /* or the stream has failed, and will say so */
    }
}

static void flush(struct task *task)
{
    struct http2_front *http2 = CONTAINER_OF(task, struct http2_front, flush);
    struct client *client = http2->client;
    write_frames(http2);
    if (http2->broken) {
        client_close(client);
    } else if (!nghttp2_session_want_write(http2->session) && !nghttp2_session_want_read(http2->session)) {
        client_finish(client, true);
    } else {
        bool flooded = nghttp2_session_get_outbound_queue_size(http2->session) > MAX_QUEUED_FRAMES;
        if (flooded != http2->paused)
            (flooded ? stream_pause : stream_resume)(client->stream);
        http2->paused = flooded;
        set_timer(http2);
    }
}

void http2_flush_later(struct http2_front *http2, int result)
{
    http2->broken |= nghttp2_is_fatal(result);
    if (http2->client->protocol)
        task_defer(http2->client->worker->loop, &http2->flush);
}

static size_t on_input(void *argument, slice bytes)
{
    struct client *client = argument;
    struct http2_front *http2 = client->state;
    if (!http2->broken &&
        nghttp2_session_mem_recv(http2->session, (const uint8_t *)bytes.data, bytes.length) < 0)
        http2->broken = true;
    http2_flush_later(http2, 0);
    return bytes.length;
}

static void on_ended(void *client)
{
    client_close(client);
}

static void on_drained(void *argument)
{
    struct client *client = argument;
    http2_flush_later(client->state, 0);
}

static void expired(struct client *client)
{
    struct http2_front *http2 = client->state;
    if (!http2->head_began && client_is_still_reading(client))
        return;
    if (http2->head_began || stream_is_congested(client->stream))
        client_close(client);
    else
        http2_flush_later(http2, nghttp2_session_terminate_session(http2->session, NGHTTP2_NO_ERROR));
}

/* RFC 9113, 6.8: a first GOAWAY stops new streams, and a second says which were the last to be taken. */
static void drain(struct client *client)
{
    struct http2_front *http2 = client->state;
    if (!http2->noticed) {
        http2->noticed = true;
        http2_flush_later(http2, nghttp2_submit_shutdown_notice(http2->session));
    } else if (!http2->gone_away) {
        http2->gone_away = true;
        int32_t last = nghttp2_session_get_last_proc_stream_id(http2->session);
        http2_flush_later(
            http2, nghttp2_submit_goaway(http2->session, NGHTTP2_FLAG_NONE, last, NGHTTP2_NO_ERROR, NULL, 0));
    }
}

static bool is_dawdling(const struct client *client)
{
    const struct http2_front *http2 = client->state;
    const struct http2_stream *stream;
    LIST_FOREACH (stream, &http2->streams, link)
        if (stream->started && stream->front.exchange && !exchange_is_dawdling(stream->front.exchange))
            return false;
    return true;
}

static void detach(struct client *client)
{
    struct http2_front *http2 = client->state;
    struct http2_stream *stream;
    task_cancel(&http2->flush);
    LIST_FOREACH (stream, &http2->streams, link) {
        struct exchange *exchange = http2_stream_part(stream);
        if (exchange)
            exchange_abandon(exchange);
    }
}

static void free_state(void *state)
{
    struct http2_front *http2 = state;
    nghttp2_session_del(http2->session);
    for (struct http2_stream *stream = LIST_FIRST(&http2->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        http2_stream_free(stream);
    }
    free(http2);
}

static bool create_session(struct http2_front *http2)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_MAX_HEAD},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    bool created = nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0;
    if (created) {
        http2_set_request_callbacks(callbacks);
        http2_set_answer_callbacks(callbacks);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        nghttp2_option_set_max_send_header_block_length(options, (size_t)2 * HTTP_MAX_HEAD);
        created = nghttp2_session_server_new2(&http2->session, callbacks, http2, options) == 0;
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    if (!created)
        http2->session = NULL;
    return created &&
           nghttp2_submit_settings(http2->session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings)) == 0 &&
           nghttp2_session_set_local_window_size(http2->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW) ==
               0;
}

const struct stream_handler *http2_front_open(struct client *client)
{
    static const struct protocol protocol = {expired, drain, is_dawdling, detach};
    static const struct stream_handler handler = {
        .input = on_input, .ended = on_ended, .failed = client_on_failed, .drained = on_drained};
    struct http2_front *http2 = calloc(1, sizeof *http2);
    if (!http2)
        return NULL;
    http2->client = client;
    http2->flush.run = flush;
    client->protocol = &protocol;
    client->state = http2;
    client->free_state = free_state;
    return create_session(http2) ? &handler : NULL;
}
