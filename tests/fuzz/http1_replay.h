/* Reads a connection's HTTP/1 messages as they might arrive, and writes them out again, as a proxy does.
 * For the fuzzers and the unit tests. */
#pragma once

#include "catraca/http/http1.h"

#include <stdlib.h>

/* How a replay ends, when it is not with the status that a fault would be answered with. */
enum { REPLAY_CLEAN, REPLAY_UNFINISHED };

/* The first `first` bytes arrive together, and the rest `step` at a time. */
struct arrival {
    size_t first, step;
};

#define ALL_AT_ONCE ((struct arrival){SIZE_MAX, 1})

struct replay {
    slice method; /* that the responses answer; SLICE_NONE to read requests */
    slice unread;
    size_t arrived, step;
    char *copy; /* of the unread bytes that have arrived, so that reading past them is seen */
    struct arena arena;

    /* Results, of whole messages only. A chunked body is written as one chunk. */
    struct buffer wire, meaning;
    int ending;
};

static inline slice replay_input(struct replay *replay)
{
    free(replay->copy);
    replay->copy = malloc(replay->arrived ? replay->arrived : 1);
    slice_put(replay->copy, slice_first(replay->unread, replay->arrived));
    return (slice){replay->copy, replay->arrived};
}

static inline void replay_consume(struct replay *replay, size_t count)
{
    replay->unread = slice_skip(replay->unread, count);
    replay->arrived -= count;
}

static inline bool replay_wait(struct replay *replay)
{
    size_t left = replay->unread.length - replay->arrived;
    replay->arrived += left < replay->step ? left : replay->step;
    return left > 0;
}

static inline int replay_ending(enum http1_progress progress)
{
    static const int endings[] = {[HTTP1_DONE] = REPLAY_CLEAN,
                                  [HTTP1_MORE] = REPLAY_UNFINISHED,
                                  [HTTP1_MALFORMED] = 400,
                                  [HTTP1_TOO_LARGE] = 431};
    return endings[progress];
}

static inline int replay_head(struct replay *replay, slice *head)
{
    size_t scanned = 0;
    enum http1_progress progress;
    while ((progress = http1_find_head(replay_input(replay), &scanned)) == HTTP1_MORE && replay_wait(replay))
        continue;
    if (progress == HTTP1_DONE) {
        *head = slice_first(replay->unread, scanned);
        replay_consume(replay, scanned);
    }
    return replay_ending(progress);
}

static inline int replay_body(struct replay *replay, struct http1_body framing, struct buffer *body,
                              struct http_headers *trailers)
{
    for (;;) {
        slice input = replay_input(replay), piece;
        enum http1_progress progress = replay->method.data
                                           ? http1_join_body(&framing, &input, &piece, trailers)
                                           : http1_read_body(&framing, &input, &piece, trailers);
        buffer_add(body, piece);
        replay_consume(replay, replay->arrived - input.length);
        if (progress != HTTP1_MORE)
            return replay_ending(progress);
        if (!piece.length && !replay_wait(replay))
            return framing.state == HTTP1_BODY_UNTIL_CLOSE ? REPLAY_CLEAN : REPLAY_UNFINISHED;
    }
}

static inline void replay_note(struct buffer *meaning, slice text)
{
    buffer_add_format(meaning, " %zu:", text.length);
    buffer_add(meaning, text);
}

static inline void replay_note_fields(struct buffer *meaning, const struct http_headers *headers)
{
    for (uint32_t i = 0; i < headers->count; i++) {
        if (headers->items[i].field == HTTP_CONTENT_LENGTH)
            continue;
        replay_note(meaning, headers->items[i].name);
        replay_note(meaning, headers->items[i].value);
    }
    buffer_add(meaning, SLICE("\n"));
}

static inline void replay_add_chunk(struct buffer *wire, slice chunk, bool last,
                                    const struct http_headers *trailers)
{
    struct buffer after = {0};
    http1_frame_chunk(wire, &after, chunk.length, last, trailers);
    buffer_add(wire, chunk);
    buffer_add(wire, buffer_contents(&after));
    buffer_free(&after);
}

static inline void replay_finish(struct replay *replay, bool chunked, slice body,
                                 const struct http_headers *trailers)
{
    replay_note(&replay->meaning, body);
    replay_note_fields(&replay->meaning, trailers);
    if (chunked)
        replay_add_chunk(&replay->wire, body, true, trailers);
    else
        buffer_add(&replay->wire, body);
}

static inline int replay_request(struct replay *replay, slice head, struct buffer *body)
{
    struct http_request request = {.headers.arena = &replay->arena};
    struct http_headers trailers = {.arena = &replay->arena};
    int ending = http1_parse_request(head, &request);
    if (ending || (ending = replay_body(replay, http1_request_body(&request), body, &trailers)))
        return ending;
    const slice parts[] = {request.method, request.target, request.host, request.upgrade,
                           request.expects_continue ? SLICE("expects") : SLICE_NONE};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        replay_note(&replay->meaning, parts[i]);
    replay_note_fields(&replay->meaning, &request.headers);
    http1_write_request(&replay->wire, &request, request.host);
    replay_finish(replay, request.body_length == HTTP_LENGTH_UNKNOWN, buffer_contents(body), &trailers);
    return REPLAY_CLEAN;
}

static inline int replay_response(struct replay *replay, slice head, struct buffer *body)
{
    struct http_response response = {.headers.arena = &replay->arena};
    struct http_headers trailers = {.arena = &replay->arena};
    if (!http1_parse_response(head, &response))
        return 502;
    struct http1_body framing = http1_response_body(&response, replay->method);
    int ending = replay_body(replay, framing, body, &trailers);
    if (ending)
        return ending == REPLAY_UNFINISHED ? ending : 502;
    buffer_add_format(&replay->meaning, "%d %d", response.status,
                      response.status < 200 || response.keep_alive);
    replay_note(&replay->meaning, response.upgrade);
    replay_note_fields(&replay->meaning, &response.headers);
    http1_write_response(&replay->wire, &response, 11);
    replay_finish(replay, framing.state == HTTP1_BODY_CHUNK_SIZE, buffer_contents(body), &trailers);
    return REPLAY_CLEAN;
}

static inline struct replay replay_run(slice bytes, slice method, struct arrival arrival)
{
    struct replay replay = {.method = method, .unread = bytes, .step = arrival.step};
    replay.arrived = arrival.first < bytes.length ? arrival.first : bytes.length;
    while (replay.unread.length && !replay.ending) {
        slice head = SLICE_NONE;
        struct buffer body = {0};
        if (!(replay.ending = replay_head(&replay, &head)))
            replay.ending = (method.data ? replay_response : replay_request)(&replay, head, &body);
        else if (method.data && replay.ending != REPLAY_UNFINISHED)
            replay.ending = 502;
        buffer_free(&body);
        arena_free(&replay.arena);
    }
    free(replay.copy);
    replay.copy = NULL;
    return replay;
}

static inline void replay_free(struct replay *replay)
{
    buffer_free(&replay->wire);
    buffer_free(&replay->meaning);
}

/* Whether `bytes`, arriving so, mean what `expected` did, and end in `ending`. */
static inline bool replay_agrees(const struct replay *expected, slice bytes, struct arrival arrival,
                                 int ending)
{
    struct replay again = replay_run(bytes, expected->method, arrival);
    bool same = again.ending == ending &&
                slice_equal(buffer_contents(&again.meaning), buffer_contents(&expected->meaning));
    replay_free(&again);
    return same;
}

/* What holds of any input: pieces mean the same as the whole, and so does what we write of it. Writing may
 * add a few fields, so an input with nearly the most lines or bytes of a head is spared the second test. */
static inline bool replay_is_sound(slice bytes, slice method, struct arrival pieces)
{
    size_t lines = 0;
    for (slice rest = bytes; rest.data; lines++)
        slice_cut(&rest, '\n');
    bool near_bound = lines > HTTP_MAX_HEADERS - 4 || bytes.length > HTTP_MAX_HEAD - 1024;
    struct replay whole = replay_run(bytes, method, ALL_AT_ONCE);
    bool sound = replay_agrees(&whole, bytes, pieces, whole.ending) &&
                 (near_bound || replay_agrees(&whole, buffer_contents(&whole.wire), pieces, REPLAY_CLEAN));
    replay_free(&whole);
    return sound;
}
