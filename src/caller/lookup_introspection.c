/* `lookup: introspection` (RFC 7662). A call needs a seat. New credentials get half of them, and a seat rests
 * after any answer but `active`, which caps the rate of guesses that reach the endpoint. */
#include "claims.h"
#include "source.h"

#include "catraca/base/buffer.h"
#include "catraca/base/json_load.h"
#include "catraca/base/log.h"

#include <event2/http.h>
#include <sodium.h>
#include <stdlib.h>

#define CALL_TIMEOUT (2 * SECOND)
#define SEAT_REST (100 * MILLISECOND)
#define INVALID_FOR (10 * SECOND)
#define OUTAGE_PAUSE SECOND

enum {
    NODE_SEATS = 64,
    WORKER_MIN_SEATS = 8,
    ANSWER_MAX = 64 * 1024,
    OUTAGE_FAILURES = 5, /* in a row */
};

struct endpoint_health {
    struct authority authority;
    atomic_int failures;
    _Atomic int64_t paused_until;
    struct log_gate warning;
};

struct seat {
    struct source *source;
    struct caller_query *query;
    struct fetch *fetch;
    int64_t free_at;
};

struct introspection_source {
    struct source source;
    struct seat seats[NODE_SEATS];
};

static struct endpoint_health *health_of(const struct source *source)
{
    return CONTAINER_OF(source->authority, struct endpoint_health, authority);
}

/* A token of the caller's choosing may draw a 400 or a 500, and must not stop the lookups of others. */
static bool means_outage(int status)
{
    return status == 0 || status == 429 || (status >= 502 && status <= 504);
}

static void note_failure(struct source *source, int status, slice body)
{
    struct endpoint_health *health = health_of(source);
    if (means_outage(status) && ++health->failures >= OUTAGE_FAILURES)
        health->paused_until = loop_now(source->host->loop) + OUTAGE_PAUSE;
    if (!log_gate_pass(&health->warning, MINUTE))
        return;
    const char *kind = source->kind->name.data;
    if (status == 0)
        log_warn("caller %s: introspection failed: %.*s", kind, SLICE_ARGS(body));
    else
        log_warn("caller %s: introspection failed: status %d, with no `active` to go by", kind, status);
}

static struct verdict *read_answer(const struct caller_query *query, json_t *answer)
{
    int64_t cache = query->kind->introspection.cache;
    bool valid = json_is_true(json_object_get(answer, "active")) && claims_hold(answer, clock_wall());
    struct verdict *verdict = valid ? claims_verdict(answer, &query->digest) : verdict_invalid();
    if (verdict)
        verdict->fresh_until = query->asked_at + (valid || cache < INVALID_FOR ? cache : INVALID_FOR);
    return verdict;
}

static void on_answer(void *context, int status, slice body)
{
    struct seat *seat = context;
    struct source *source = seat->source;
    json_t *answer = status == 200 ? json_load_slice(body, JSON_REJECT_DUPLICATES, NULL) : NULL;
    struct verdict *verdict = NULL;
    if (json_is_boolean(json_object_get(answer, "active"))) {
        health_of(source)->failures = 0;
        verdict = read_answer(seat->query, answer);
    } else {
        note_failure(source, status, body);
    }
    json_decref(answer);
    seat->fetch = NULL;
    seat->free_at = verdict && verdict->valid ? 0 : loop_now(source->host->loop) + SEAT_REST;
    source_answer(seat->query, verdict);
    task_defer(source->host->loop, &source->work);
}

static void add_form_value(struct buffer *out, slice text)
{
    char *encoded = evhttp_uriencode(text.length ? text.data : "", (ev_ssize_t)text.length, 1);
    buffer_add(out, slice_of(encoded));
    out->failed |= !encoded;
    free(encoded);
}

/* RFC 6749, section 2.3.1: both halves are form-encoded first. */
static void add_client_authorization(struct buffer *out, const struct introspection_settings *settings)
{
    struct buffer pair = {0};
    add_form_value(&pair, settings->client_id);
    buffer_add(&pair, SLICE(":"));
    add_form_value(&pair, settings->client_secret);
    slice plain = buffer_contents(&pair);
    size_t size = sodium_base64_encoded_len(plain.length, sodium_base64_VARIANT_ORIGINAL);
    buffer_add(out, SLICE("Basic "));
    char *room = buffer_reserve(out, size);
    if (room) {
        sodium_bin2base64(room, size, (const uint8_t *)plain.data, plain.length,
                          sodium_base64_VARIANT_ORIGINAL);
        buffer_commit(out, room + size - 1);
    }
    out->failed |= pair.failed;
    buffer_free(&pair);
}

static void call(struct source *source, struct seat *seat, struct caller_query *query)
{
    const struct introspection_settings *settings = &query->kind->introspection;
    struct buffer body = {0}, authorization = {0};
    buffer_add(&body, SLICE("token="));
    add_form_value(&body, query->credential);
    buffer_add(&body, SLICE("&token_type_hint=access_token"));
    if (settings->client_id.length)
        add_client_authorization(&authorization, settings);
    struct fetch_request request = {
        .endpoint = settings->url,
        .method = SLICE("POST"),
        .authorization = settings->client_id.length ? buffer_contents(&authorization) : SLICE_NONE,
        .content_type = SLICE("application/x-www-form-urlencoded"),
        .body = buffer_contents(&body),
        .max_answer = ANSWER_MAX,
        .timeout = CALL_TIMEOUT,
    };
    *seat = (struct seat){.source = source, .query = query};
    if (!body.failed && !authorization.failed)
        seat->fetch = fetch_start(source->host->pool, &request, on_answer, seat);
    if (!seat->fetch)
        source_answer(query, NULL);
    buffer_free(&body);
    buffer_free(&authorization);
}

static void work(struct source *source)
{
    struct introspection_source *self = CONTAINER_OF(source, struct introspection_source, source);
    int64_t now = loop_now(source->host->loop);
    struct caller_query *query;
    while (now < health_of(source)->paused_until && (query = source_take(source, false)))
        source_answer(query, NULL);

    size_t seats = NODE_SEATS / source->authority->users;
    if (seats < WORKER_MIN_SEATS)
        seats = WORKER_MIN_SEATS;
    int64_t next_free = NEVER;
    for (size_t i = 0; i < seats; i++) {
        struct seat *seat = &self->seats[i];
        if (seat->free_at > now && seat->free_at < next_free)
            next_free = seat->free_at;
        if (!seat->fetch && seat->free_at <= now && (query = source_take(source, i < seats / 2)))
            call(source, seat, query);
    }
    if (next_free != NEVER && source->pending)
        source_wake(source, next_free - now);
}

static void stop(struct source *source)
{
    struct introspection_source *self = CONTAINER_OF(source, struct introspection_source, source);
    for (struct seat *seat = self->seats; seat < self->seats + NODE_SEATS; seat++) {
        if (seat->fetch) {
            fetch_cancel(seat->fetch);
            source_answer(seat->query, NULL);
        }
    }
}

const struct source_type introspection_source = {
    .size = sizeof(struct introspection_source),
    .authority_size = sizeof(struct endpoint_health),
    .keeps_stale = true,
    .retry_after = 5 * SECOND,
    .work = work,
    .stop = stop,
};
