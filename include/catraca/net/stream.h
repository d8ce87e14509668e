/* A connection, plain or TLS, that holds buffers only while bytes are in flight.
 * Callbacks come from the loop, never from inside a call made here. The owner ends every stream, failed ones
 * too, with stream_close: at any time, even in a callback. No callback follows it. */
#pragma once

#include "catraca/base/buffer.h"
#include "catraca/net/loop.h"

#include <openssl/types.h>

struct stream;

struct stream_handler {
    /* Returns how many bytes it used. The rest is offered again, with more behind it, or on stream_resume.
     * The owner bounds what it leaves unused, and may overwrite what it uses. */
    size_t (*input)(void *owner, slice bytes);

    /* The peer will send no more; writing may still work. */
    void (*ended)(void *owner);

    /* Nothing more will work. `reason` is for the log. */
    void (*failed)(void *owner, const char *reason);

    /* Optional: the connection, and its TLS handshake, are complete. */
    void (*connected)(void *owner);

    /* Optional: output that had to wait is all written. */
    void (*drained)(void *owner);

    /* Optional: input is waiting. Returns the most to read now, or 0 if the owner has used stream_splice. */
    size_t (*before_read)(void *owner);
};

struct stream_target {
    const char *host;     /* a name, an address, or a Unix socket's path; copied */
    uint16_t port;        /* 0 for a Unix socket */
    SSL_CTX *tls;         /* NULL for plain */
    const char *tls_name; /* to verify and send; NULL for `host` */
    bool offers_http2;    /* by ALPN, beside HTTP/1.1 */
    bool leaves_reserve;  /* it fails with EMFILE while descriptors are short: see descriptors.h */
    int64_t timeout;      /* for resolving, connecting and the handshake together */
};

/* Resolves without blocking, and tries each address in turn. Output written meanwhile waits.
 * NULL only when memory is out. */
MUST_USE struct stream *stream_connect(struct loop *loop, const struct stream_target *target,
                                       const struct stream_handler *handler, void *owner);

/* Takes over an accepted socket, and closes it on failure. */
MUST_USE struct stream *stream_adopt(struct loop *loop, int fd, const struct stream_handler *handler,
                                     void *owner);

/* Answers a TLS handshake in what `input` has not used, and all that follows. Call it from `input`, or first.
 */
MUST_USE bool stream_accept_tls(struct stream *stream, SSL_CTX *context);

void stream_set_handler(struct stream *stream, const struct stream_handler *handler, void *owner);

/* Add to this, then flush. */
struct buffer *stream_output(struct stream *stream);

/* Writes at once what the socket will take, and the rest as it can. */
void stream_flush(struct stream *stream);

/* Writes `bytes` behind the output. A few wait for the end of the turn, to share a packet with what follows;
 * many go at once, and are copied only if they must wait. The contents of `after`, such as framing, go behind
 * them in the same system call; it is then freed. */
void stream_queue(struct stream *stream, slice bytes, struct buffer *after);

/* Moves up to `most` bytes of the input of `source` to the output of `sink`, inside the kernel, and returns
 * how many. With 0, read as usual: there is no input, either has TLS, or the sink is congested. The owner of
 * `source` must have used all that it has been given. */
MUST_USE size_t stream_splice(struct stream *source, struct stream *sink, size_t most);

/* Flushes at the end of the turn. */
void stream_flush_later(struct stream *stream);

/* Whether output is waiting for the socket. If so, `drained` will follow. */
bool stream_is_congested(const struct stream *stream);

/* Tells the loop how much memory waits in `buffer` for a slow peer; `noted` is what it was last told. While
 * that adds up to much, all its streams read in small pieces. They note their own output. */
void stream_note_backlog(struct loop *loop, size_t *noted, const struct buffer *buffer);

/* Stops and restarts `input` and `ended`. */
void stream_pause(struct stream *stream);
void stream_resume(struct stream *stream);
bool stream_is_paused(const struct stream *stream);

/* Whether `ended` has been called. */
bool stream_has_ended(const struct stream *stream);

/* Tells the peer, once the output is written, that no more will come. */
void stream_shutdown(struct stream *stream);

/* Each of these three asks the kernel. */
bool stream_is_quiet(const struct stream *stream); /* nothing to read, not even an end */
bool stream_was_reset(const struct stream *stream);
int64_t stream_send_silence(const struct stream *stream); /* since the peer last took any bytes */

/* Once it is connected: whether the peer took up `offers_http2`. */
bool stream_chose_http2(const struct stream *stream);

/* Whether the name that it was connected by has stopped naming its peer. */
bool stream_is_outdated(const struct stream *stream);

/* Has that name looked up again before its records expire. Accepts NULL. */
void stream_doubt_name(const struct stream *stream);

/* After a connect has `failed`: its errno, or 0 when the name or the handshake was at fault. */
int stream_error(const struct stream *stream);

/* The peer will see a reset rather than an orderly end. */
void stream_reset_on_close(struct stream *stream);

/* Drops any output that is still waiting. Accepts NULL. */
void stream_close(struct stream *stream);
