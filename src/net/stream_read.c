/* A stream's input. It is read into the loop's buffer, and only what the owner leaves is kept. */
#include "stream_private.h"

#include <errno.h>

/* Large reads are cheaper, but a slow peer is left holding the last of them. */
enum { LARGE_BACKLOG = 4 * 1024 * 1024, SMALL_READ = 16 * 1024 };

void stream_watch_input(struct stream *stream)
{
    if (stream->watching || stream->reading != DIRECTION_OPEN || !stream_is_alive(stream) || stream->fd < 0)
        return;
    stream->watching = stream->accepted ? client_poller_add(&stream->loop->clients, stream->fd, stream)
                                        : event_add(&stream->readable, NULL) == 0;
    if (!stream->watching)
        stream_fail_later(stream, ENOMEM);
}

void stream_unwatch_input(struct stream *stream)
{
    if (stream->watching && stream->accepted)
        client_poller_remove(&stream->loop->clients, stream->fd);
    else if (stream->watching)
        event_del(&stream->readable);
    stream->watching = false;
}

static void tell_end(struct stream *stream)
{
    if (stream->reading != DIRECTION_ENDING || stream->paused || stream->leftover != LEFTOVER_KEEP ||
        !stream_is_alive(stream))
        return;
    direction_advance(&stream->reading, DIRECTION_ENDED);
    stream->handler->ended(stream->owner);
}

/* Offers what was left before, with `bytes` behind it. */
static void deliver(struct stream *stream, slice bytes)
{
    bool from_buffer = buffer_length(&stream->input);
    if (from_buffer && bytes.length)
        buffer_add(&stream->input, bytes);
    if (from_buffer)
        bytes = buffer_contents(&stream->input);
    stream->leftover = LEFTOVER_KEEP;
    if (!stream->input.failed && bytes.length) {
        size_t used = stream->paused ? 0 : stream->handler->input(stream->owner, bytes);
        if (from_buffer)
            buffer_consume(&stream->input, used);
        else if (used < bytes.length && stream_is_alive(stream))
            buffer_add(&stream->input, slice_skip(bytes, used));
    }
    if (stream->input.failed)
        stream_fail(stream, strerror(ENOMEM));
}

void stream_decrypt(struct stream *stream, slice incoming)
{
    size_t length;
    const char *failure =
        tls_decrypt(stream->tls, incoming, stream->loop->decrypted, DECRYPTED_SIZE, &length);
    stream_transmit(stream, &stream->tls->wire, SLICE_NONE, SLICE_NONE);
    if (stream->tls->peer_closed)
        direction_advance(&stream->reading, DIRECTION_ENDING);
    if (stream->tls->established)
        stream_finish_opening(stream);
    if (length && stream_is_alive(stream))
        deliver(stream, (slice){stream->loop->decrypted, length});
    if (failure)
        stream_fail(stream, failure);
}

/* Returns whether there were bytes. */
static bool receive(struct stream *stream)
{
    stream->loop->reads++;
    size_t size = stream->loop->backlog < LARGE_BACKLOG ? READ_SIZE : SMALL_READ;
    bool asks = stream->handler->before_read && !buffer_length(&stream->input);
    size_t wanted = asks ? stream->handler->before_read(stream->owner) : size;
    if (!wanted)
        return true;
    ssize_t count = recv(stream->fd, stream->loop->received, wanted < size ? wanted : size, 0);
    if (count > 0 && stream->tls)
        stream_decrypt(stream, (slice){stream->loop->received, (size_t)count});
    else if (count > 0)
        deliver(stream, (slice){stream->loop->received, (size_t)count});
    else if (count < 0 && errno != EAGAIN)
        stream_fail(stream, strerror(errno));
    else if (count == 0 && stream->state == STREAM_OPENING)
        stream_fail(stream, "closed during the TLS handshake");
    else if (count == 0)
        direction_advance(&stream->reading, DIRECTION_ENDING);
    return count > 0;
}

void stream_read(void *argument)
{
    struct stream *stream = argument;
    if (!stream->paused && stream->reading == DIRECTION_OPEN && stream->state < STREAM_FAILING) {
        receive(stream);
        tell_end(stream);
    } else {
        stream_unwatch_input(stream); /* a pause costs a system call only if bytes do arrive during it */
    }
}

void stream_on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct stream *stream = argument;
    stream_read(stream);
    loop_break_up_turn(stream->loop);
}

void stream_pause(struct stream *stream)
{
    stream->paused = true;
}

void stream_resume(struct stream *stream)
{
    if (!stream->paused)
        return;
    stream->paused = false;
    stream_watch_input(stream);
    if (stream->leftover == LEFTOVER_KEEP)
        stream->leftover = LEFTOVER_OFFER;
    task_defer(stream->loop, &stream->deferred);
}

static void offer_leftover(struct stream *stream)
{
    if (stream->leftover == LEFTOVER_OFFER || !buffer_length(&stream->input)) {
        deliver(stream, SLICE_NONE);
        return;
    }
    struct buffer ciphertext = stream->input;
    stream->input = (struct buffer){0};
    stream->leftover = LEFTOVER_KEEP;
    stream_decrypt(stream, buffer_contents(&ciphertext));
    buffer_free(&ciphertext);
}

void stream_catch_up(struct stream *stream)
{
    if (stream->leftover != LEFTOVER_KEEP && stream_is_alive(stream))
        offer_leftover(stream);
    if (stream->state == STREAM_FAILING) {
        /* A peer that hung up on our writing may have answered first. */
        while (stream->fd >= 0 && stream->error != ENOMEM && stream_is_alive(stream) && !stream->paused &&
               stream->reading == DIRECTION_OPEN && receive(stream))
            continue;
        stream_fail(stream, strerror(stream->error));
    }
    tell_end(stream);
}
