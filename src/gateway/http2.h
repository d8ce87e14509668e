/* HTTP/2 from a client, with nghttp2: the connection (http2_front.c), and each stream's request
 * (http2_request.c) and answer (http2_answer.c). */
#pragma once

#include "client.h"
#include "exchange.h"

#include <nghttp2/nghttp2.h>

enum {
    FRAME_HEADER_SIZE = 9,
    HTTP2_WRITE_SIZE = 96 * 1024, /* of frames, gathered before the socket is tried */
};

struct http2_front {
    struct client *client;
    nghttp2_session *session;
    LIST_HEAD(, http2_stream) streams;
    size_t exchange_count;
    struct task flush;
    size_t head_bytes;      /* of the latest header block, as framed */
    int64_t head_began;     /* 0 unless that block is still arriving */
    int64_t resets_paid_at; /* when the streams reset so far would have been, at the pace allowed */
    bool paused, broken, noticed, gone_away;
};

/* It lives until nghttp2 closes the stream, which may be well after its exchange has ended. */
struct http2_stream {
    struct front front;
    struct http2_front *http2;
    LIST_ENTRY(http2_stream) link;
    int32_t id;

    /* The request. */
    size_t head_size; /* decoded */
    int status;       /* to refuse it with, or 0 */
    bool started, paused, dismissed;
    struct buffer cookies;
    size_t withheld;  /* of flow-control window, while paused */
    size_t discarded; /* of a body that is no longer wanted */

    /* The answer. */
    struct buffer output;
    size_t backlog;
    struct arena arena;
    nghttp2_nv *trailers;
    size_t trailer_count, interim_count;
    bool has_body, output_done, deferred, congested;
    int64_t last_taken;
};

static inline struct http2_stream *http2_stream_of(const struct front *front)
{
    return CONTAINER_OF(front, struct http2_stream, front);
}

static inline void http2_note_backlog(struct http2_stream *stream)
{
    stream_note_backlog(stream->front.client->worker->loop, &stream->backlog, &stream->output);
}

/* Writes what nghttp2 has to send, at the end of the turn. A `result` of nghttp2's that is fatal ends the
 * connection then. */
void http2_flush_later(struct http2_front *http2, int result);

/* Parts the stream from its exchange, and returns that, or NULL. */
struct exchange *http2_stream_part(struct http2_stream *stream);
void http2_stream_free(struct http2_stream *stream);

void http2_set_request_callbacks(nghttp2_session_callbacks *callbacks);
void http2_set_reading(struct front *front, bool reading);

void http2_set_answer_callbacks(nghttp2_session_callbacks *callbacks);
extern const struct front_methods http2_methods;
