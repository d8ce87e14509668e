/* A stream's output. Each write is tried at once, and the socket is polled only if it takes less than all. */
#include "stream_private.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { WORTH_COPYING = 3 * 1024 }; /* fewer bytes join the output; more are sent from where they are */

void stream_note_backlog(struct loop *loop, size_t *noted, const struct buffer *buffer)
{
    loop->backlog += buffer->capacity - *noted;
    *noted = buffer->capacity;
}

/* Adds to `waiting` what lies beyond the `*sent` bytes, and takes the rest off that count. */
static void keep_unsent(struct buffer *waiting, slice bytes, size_t *sent)
{
    if (*sent < bytes.length)
        buffer_add(waiting, slice_skip(bytes, *sent));
    *sent -= *sent < bytes.length ? *sent : bytes.length;
}

void stream_transmit(struct stream *stream, struct buffer *waiting, slice bytes, slice after)
{
    slice first = buffer_contents(waiting);
    ssize_t sent = 0;
    if (!stream->congested && !waiting->failed && first.length + bytes.length + after.length) {
        struct iovec parts[] = {{(void *)first.data, first.length},
                                {(void *)bytes.data, bytes.length},
                                {(void *)after.data, after.length}};
        sent = bytes.length + after.length
                   ? sendmsg(stream->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, MSG_NOSIGNAL)
                   : send(stream->fd, first.data, first.length, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN) {
            stream_fail_later(stream, errno);
            return;
        }
    }
    size_t taken = sent < 0 ? 0 : (size_t)sent, of_first = taken < first.length ? taken : first.length;
    buffer_consume(waiting, of_first);
    taken -= of_first;
    keep_unsent(waiting, bytes, &taken);
    keep_unsent(waiting, after, &taken);
    stream_note_backlog(stream->loop, &stream->backlog, waiting);
    if (buffer_length(waiting) && !stream->congested) {
        stream->congested = event_add(&stream->writable, NULL) == 0;
        waiting->failed |= !stream->congested;
    }
    if (waiting->failed)
        stream_fail_later(stream, ENOMEM);
}

static void write_output(struct stream *stream, slice bytes, slice after)
{
    if (stream->state != STREAM_OPEN)
        return;
    struct buffer *waiting = &stream->output;
    if (stream->tls && !stream->output.failed) {
        tls_encrypt(stream->tls, buffer_contents(&stream->output));
        buffer_free(&stream->output);
        tls_encrypt(stream->tls, bytes);
        tls_encrypt(stream->tls, after);
        if (stream->writing == DIRECTION_ENDING)
            tls_say_goodbye(stream->tls);
        waiting = &stream->tls->wire;
        bytes = after = SLICE_NONE;
    }
    stream_transmit(stream, waiting, bytes, after);
    if (stream->writing == DIRECTION_ENDING && !stream->congested) {
        direction_advance(&stream->writing, DIRECTION_ENDED);
        shutdown(stream->fd, SHUT_WR);
    }
}

void stream_flush(struct stream *stream)
{
    write_output(stream, SLICE_NONE, SLICE_NONE);
}

void stream_flush_later(struct stream *stream)
{
    task_defer(stream->loop, &stream->deferred);
}

void stream_queue(struct stream *stream, slice bytes, struct buffer *after)
{
    stream->output.failed |= after->failed;
    if (bytes.length >= WORTH_COPYING && stream->state != STREAM_OPENING) {
        write_output(stream, bytes, buffer_contents(after));
    } else {
        if (bytes.length)
            buffer_add(&stream->output, bytes);
        if (buffer_length(after))
            buffer_add(&stream->output, buffer_contents(after));
        stream_flush_later(stream);
    }
    buffer_free(after);
}

void stream_shutdown(struct stream *stream)
{
    direction_advance(&stream->writing, DIRECTION_ENDING);
    stream_flush(stream);
}

/* Sends what is in the pipe, and gives the pipe back once it is empty. */
static void transmit_pipe(struct stream *stream)
{
    struct pipe *pipe = stream->pipe;
    ssize_t sent =
        pipe->length ? splice(pipe->out, NULL, stream->fd, NULL, pipe->length, SPLICE_F_NONBLOCK) : 0;
    if (sent < 0 && errno != EAGAIN) {
        stream_fail_later(stream, errno);
    } else if ((pipe->length -= sent < 0 ? 0 : (size_t)sent) == 0) {
        pipe_give(&stream->loop->pipes, pipe);
        stream->pipe = NULL;
    } else if (!(stream->congested = event_add(&stream->writable, NULL) == 0)) {
        stream_fail_later(stream, ENOMEM);
    }
}

size_t stream_splice(struct stream *source, struct stream *sink, size_t most)
{
    slice output = buffer_contents(&sink->output);
    if (source->tls || sink->tls || sink->state != STREAM_OPEN || sink->congested || sink->output.failed ||
        !(sink->pipe = pipe_take(&sink->loop->pipes)))
        return 0;
    /* Output that is waiting, such as a head, goes ahead through the pipe and shares a packet. */
    struct pipe *pipe = sink->pipe;
    ssize_t written = output.length ? write(pipe->in, output.data, output.length) : 0, moved = 0;
    pipe->length = written < 0 ? 0 : (size_t)written;
    buffer_consume(&sink->output, pipe->length);
    if (pipe->length == output.length)
        moved =
            splice(source->fd, NULL, pipe->in, NULL, most < PIPE_SIZE ? most : PIPE_SIZE, SPLICE_F_NONBLOCK);
    if (moved < 0 && errno != EAGAIN)
        stream_fail_later(source, errno);
    size_t count = moved < 0 ? 0 : (size_t)moved;
    pipe->length += count;
    transmit_pipe(sink);
    return count;
}

void stream_on_writable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct stream *stream = argument;
    stream->congested = false;
    if (stream->state == STREAM_OPENING) {
        stream_transmit(stream, &stream->tls->wire, SLICE_NONE, SLICE_NONE);
        return;
    }
    if (stream->pipe)
        transmit_pipe(stream);
    stream_flush(stream);
    if (!stream->congested && stream->state == STREAM_OPEN && stream->handler->drained)
        stream->handler->drained(stream->owner);
}
