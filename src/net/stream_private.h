/* What the files of a stream share: stream.c opens and closes it, and stream_read.c and stream_write.c move
 * its bytes. */
#pragma once

#include "catraca/base/ip.h"
#include "catraca/net/stream.h"
#include "loop_private.h"
#include "tls_session.h"

enum stream_state {
    STREAM_OPENING, /* connecting, or in the TLS handshake */
    STREAM_OPEN,
    STREAM_FAILING, /* the owner is about to hear of `error` */
    STREAM_FAILED,
    STREAM_CLOSED, /* its memory goes at the end of the turn */
};

/* Each direction ends on its own. It is ending until the owner has been told, or the output has been written.
 */
enum direction_state { DIRECTION_OPEN, DIRECTION_ENDING, DIRECTION_ENDED };

/* What is to be done with the input that the owner has left. */
enum leftover {
    LEFTOVER_KEEP,    /* until more arrives */
    LEFTOVER_OFFER,   /* at the end of the turn */
    LEFTOVER_DECRYPT, /* the same, but it is the start of a TLS handshake */
};

struct stream {
    struct loop *loop;
    const struct stream_handler *handler;
    void *owner;
    struct tls_session *tls;
    struct opening *opening;
    int fd;
    enum stream_state state;
    enum direction_state reading, writing;
    enum leftover leftover;
    bool accepted;            /* so the client poller watches its input, in place of `readable` */
    bool paused;              /* by the owner */
    bool watching, congested; /* its input is polled; `writable` is in the loop */
    int error;                /* an errno */
    struct buffer input, output;
    struct pipe *pipe; /* spliced bytes that wait for the socket, ahead of `output`; or NULL */
    size_t backlog;
    struct task deferred;
    struct event readable, writable;
    struct host *host;
    struct ip address;
};

/* Whether callbacks may still come. */
static inline bool stream_is_alive(const struct stream *stream)
{
    return stream->state < STREAM_FAILED;
}

void direction_advance(enum direction_state *direction, enum direction_state state);
void stream_finish_opening(struct stream *stream);

/* Only from the loop; elsewhere, stream_fail_later. */
void stream_fail(struct stream *stream, const char *reason);
void stream_fail_later(struct stream *stream, int error);

/* Sends `waiting`, `bytes` and `after`; what the socket does not take is left in `waiting`. */
void stream_transmit(struct stream *stream, struct buffer *waiting, slice bytes, slice after);
void stream_on_writable(evutil_socket_t fd, short what, void *argument);

void stream_watch_input(struct stream *stream);
void stream_unwatch_input(struct stream *stream);
void stream_on_readable(evutil_socket_t fd, short what, void *argument);

/* The same as stream_on_readable, but it runs no tasks. */
void stream_read(void *argument);

/* Feeds the TLS session, and passes on what comes of it. */
void stream_decrypt(struct stream *stream, slice incoming);

/* Tells the owner what was put off: input that it left, a failure, or the end. */
void stream_catch_up(struct stream *stream);
