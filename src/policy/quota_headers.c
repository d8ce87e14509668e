/* The headers that tell a caller how it stands: `x-ratelimit`, `ietf`, and a limit's own templates. */
#include "quota_headers.h"

#include "cors.h"

void filling_of_limit(struct filling *filling, const struct reply_context *context, size_t index)
{
    struct template_values *values = &filling->values;
    filling->facts = context->facts;
    *values = (struct template_values){.request_id = context->request_id};
    values->limit = values->burst = values->window = values->count = values->remaining = values->reset = -1;
    values->retry_after = values->status = -1;
    if (index == NO_LIMIT)
        return;

    const struct decision *decision = context->decision;
    const struct charge *charge = &decision->charges[index];
    const struct standing *standing = &decision->standings[index];
    if (standing->facts)
        filling->facts = standing->facts;
    values->name = charge->limit->name;
    values->own = standing->own;
    values->limit = charge->rate.count;
    values->burst = charge->rate.burst;
    if (charge->rate.period)
        values->window = rate_window_seconds(&charge->rate);
    if (charge->state.counted) {
        values->count = standing->count;
        values->remaining = standing->remaining;
        values->reset = standing->full_at;
    }
    if (decision->verdict != VERDICT_ALLOWED)
        values->retry_after = decision->retry_after;
}

void headers_add_integer(struct http_headers *headers, enum http_field field, slice name, int64_t value)
{
    char *digits = arena_take(headers->arena, DECIMAL_SIZE);
    if (digits)
        http_headers_add_as(headers, field, name, slice_from_integer(value, digits));
    else
        headers->failed = true;
}

static slice fill(const struct template *template, const struct filling *filling, struct arena *arena)
{
    return template_render(template, filling->facts, &filling->values, arena);
}

void headers_add_template(struct http_headers *headers, const struct header_template *header,
                          const struct reply_context *context, const struct filling *filling)
{
    slice value = fill(header->value, filling, headers->arena);
    headers->failed |= !value.data;
    if (!value.length)
        return;
    http_headers_add(headers, header->name, value);
    if (context->decision && context->decision->cross_origin)
        cors_expose(headers, header->name);
}

static bool is_shown(const struct charge *charge)
{
    return charge->state.counted && !charge->limit->shadow;
}

/* Whether limit `a` rather than `b` fills a header that both send: the refusing one with the longest wait,
 * else the one with the least left, else the one that takes longer to refill, else the first. */
static bool outranks(const struct decision *decision, size_t a, size_t b)
{
    const struct standing *first = &decision->standings[a], *second = &decision->standings[b];
    if (first->refused != second->refused)
        return first->refused;
    if (first->refused)
        return first->wait != second->wait ? first->wait > second->wait : a < b;
    if (first->remaining != second->remaining)
        return first->remaining < second->remaining;
    return first->full_at != second->full_at ? first->full_at > second->full_at : a < b;
}

static void add_x_ratelimit(const struct decision *decision, size_t index, struct http_headers *headers)
{
    const struct standing *standing = &decision->standings[index];
    http_headers_remove(headers, HTTP_FIELD(HTTP_X_RATELIMIT));
    headers_add_integer(headers, HTTP_X_RATELIMIT, SLICE("X-RateLimit-Limit"),
                        decision->charges[index].rate.count);
    headers_add_integer(headers, HTTP_X_RATELIMIT, SLICE("X-RateLimit-Remaining"), standing->remaining);
    headers_add_integer(headers, HTTP_X_RATELIMIT, SLICE("X-RateLimit-Reset"), standing->full_at);
}

/* Each `ietf` header is written backwards from the end of its room, as digits come. */

enum {
    IETF_ITEM_ROOM = sizeof "\"\";q=;qu=\"concurrent-requests\", " + 2 * DECIMAL_SIZE
}; /* but for the label */

static inline char *prepend(char *at, slice text)
{
    slice_put(at - text.length, text);
    return at - text.length;
}

static inline char *prepend_parameter(char *at, slice name, int64_t value)
{
    return prepend(at - slice_from_integer(value, at - DECIMAL_SIZE).length, name);
}

static char *prepend_policy(char *at, const struct charge *charge)
{
    if (charge->limit->algorithm == ALGORITHM_CONCURRENCY)
        at = prepend(at, SLICE(";qu=\"concurrent-requests\""));
    else
        at = prepend_parameter(at, SLICE(";w="), rate_window_seconds(&charge->rate));
    return prepend_parameter(at, SLICE("\";q="), charge->rate.count);
}

static char *prepend_state(char *at, const struct standing *standing)
{
    at = prepend_parameter(at, SLICE(";t="), standing->full_in);
    return prepend_parameter(at, SLICE("\";r="), standing->remaining);
}

/* Sets the label of each limit that is listed, and SLICE_NONE for the others. Returns the room that either
 * header needs, or 0 when memory is out. */
static size_t fill_labels(const struct reply_context *context, slice *labels, struct arena *arena)
{
    size_t room = 0;
    for (size_t i = 0; i < context->decision->count; i++) {
        const struct charge *charge = &context->decision->charges[i];
        labels[i] = SLICE_NONE;
        if (!is_shown(charge) || !charge->limit->sends_ietf)
            continue;
        struct filling filling;
        filling_of_limit(&filling, context, i);
        if (!(labels[i] = fill(charge->limit->label, &filling, arena)).data)
            return 0;
        room += labels[i].length + IETF_ITEM_ROOM;
    }
    return room;
}

static void add_ietf(const struct reply_context *context, struct http_headers *headers)
{
    const struct decision *decision = context->decision;
    slice *labels = arena_take(headers->arena, decision->count * sizeof *labels);
    size_t room = labels ? fill_labels(context, labels, headers->arena) : 0;
    char *text = room ? arena_take(headers->arena, 2 * room) : NULL;
    if (!text) {
        headers->failed = true;
        return;
    }
    const slice opening = SLICE(", \"");
    char *policies = text + room, *states = text + 2 * room;
    for (size_t i = decision->count; i-- > 0;) {
        if (!labels[i].data)
            continue;
        policies = prepend(prepend(prepend_policy(policies, &decision->charges[i]), labels[i]), opening);
        states = prepend(prepend(prepend_state(states, &decision->standings[i]), labels[i]), opening);
    }
    const size_t comma = opening.length - 1;
    http_headers_add_as(headers, HTTP_OTHER, SLICE("RateLimit-Policy"),
                        slice_between(policies + comma, text + room));
    http_headers_add_as(headers, HTTP_OTHER, SLICE("RateLimit"),
                        slice_between(states + comma, text + 2 * room));
}

/* A header that limits send by template, and the one of them that fills it. */
struct claim {
    const struct header_template *header;
    size_t index;
};

/* Returns how many claims there are now: one for each name. */
static size_t add_claim(struct claim *claims, size_t count, struct claim claim,
                        const struct decision *decision)
{
    size_t i = 0;
    while (i < count && !slice_equal_nocase(claims[i].header->name, claim.header->name))
        i++;
    if (i == count || outranks(decision, claim.index, claims[i].index))
        claims[i] = claim;
    return count + (i == count);
}

/* `most` is the number of templates, and `described` the limit that `x-ratelimit` describes, or NO_LIMIT. */
static void add_templates(const struct reply_context *context, size_t most, size_t described,
                          struct http_headers *headers)
{
    const struct decision *decision = context->decision;
    struct claim *claims = arena_take(headers->arena, most * sizeof *claims);
    size_t count = 0;
    headers->failed |= !claims;
    for (size_t i = 0; claims && i < decision->count; i++) {
        const struct limit *limit = decision->charges[i].limit;
        for (size_t j = 0; is_shown(&decision->charges[i]) && j < limit->header_count; j++)
            count = add_claim(claims, count, (struct claim){&limit->headers[j], i}, decision);
    }
    for (size_t i = 0; i < count; i++) {
        const struct header_template *header = claims[i].header;
        if (described != NO_LIMIT && outranks(decision, described, claims[i].index) &&
            http_field_of(header->name) == HTTP_X_RATELIMIT)
            continue;
        struct filling filling;
        filling_of_limit(&filling, context, claims[i].index);
        http_headers_remove_named(headers, header->name);
        headers_add_template(headers, header, context, &filling);
    }
}

void reply_add_quota_headers(const struct reply_context *context, struct http_headers *headers)
{
    const struct decision *decision = context->decision;
    if (!decision || decision->preflight)
        return;
    size_t described = NO_LIMIT, templates = 0;
    bool ietf = false;
    for (size_t i = 0; i < decision->count; i++) {
        const struct limit *limit = decision->charges[i].limit;
        if (!is_shown(&decision->charges[i]))
            continue;
        ietf |= limit->sends_ietf;
        templates += limit->header_count;
        if (limit->sends_x_ratelimit && (described == NO_LIMIT || outranks(decision, i, described)))
            described = i;
    }
    if (described != NO_LIMIT)
        add_x_ratelimit(decision, described, headers);
    if (ietf)
        add_ietf(context, headers);
    if (templates)
        add_templates(context, templates, described, headers);
}
