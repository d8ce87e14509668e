/* The headers that tell a caller how it stands: `x-ratelimit`, `ietf`, and a limit's own templates. */
#include "quota_headers.h"

#include "cors.h"

struct template_values values_of_limit(const struct reply_context *context, size_t index)
{
    struct template_values values = {.request_id = context->request_id};
    values.limit = values.burst = values.window = values.count = values.remaining = values.reset = -1;
    values.retry_after = values.status = -1;
    if (index == NO_LIMIT)
        return values;

    const struct decision *decision = context->decision;
    const struct charge *charge = &decision->charges[index];
    const struct standing *standing = &decision->standings[index];
    values.name = charge->limit->name;
    values.own = standing->own;
    values.limit = charge->rate.count;
    values.burst = charge->rate.burst;
    if (charge->rate.period)
        values.window = rate_window_seconds(&charge->rate);
    if (charge->state.counted) {
        values.count = standing->count;
        values.remaining = standing->remaining;
        values.reset = standing->full_at;
    }
    if (decision->verdict != VERDICT_ALLOWED)
        values.retry_after = decision->retry_after;
    return values;
}

void headers_add_integer(struct http_headers *headers, slice name, int64_t value)
{
    char *digits = arena_take(headers->arena, DECIMAL_SIZE);
    if (digits)
        http_headers_add(headers, name, slice_from_integer(value, digits));
    else
        headers->failed = true;
}

void headers_add_template(struct http_headers *headers, const struct header_template *header,
                          const struct reply_context *context, const struct template_values *values)
{
    slice value = template_render(header->value, context->facts, values, headers->arena);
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
    http_headers_remove(headers, HTTP_FIELD(HTTP_X_RATELIMIT));
    headers_add_integer(headers, SLICE("X-RateLimit-Limit"), decision->charges[index].rate.count);
    headers_add_integer(headers, SLICE("X-RateLimit-Remaining"), decision->standings[index].remaining);
    headers_add_integer(headers, SLICE("X-RateLimit-Reset"), decision->standings[index].full_at);
}

static void write_parameter(struct buffer *out, slice prefix, int64_t value)
{
    buffer_add(out, prefix);
    buffer_add_integer(out, value);
}

static void write_ietf_items(const struct reply_context *context, size_t index, struct buffer *policies,
                             struct buffer *states)
{
    const struct charge *charge = &context->decision->charges[index];
    struct template_values values = values_of_limit(context, index);
    size_t start = buffer_length(policies);
    buffer_add(policies, start ? SLICE(", \"") : SLICE("\""));
    template_write(charge->limit->label, context->facts, &values, policies);
    buffer_add(states, slice_skip(buffer_contents(policies), start));

    write_parameter(policies, SLICE("\";q="), values.limit);
    if (charge->limit->algorithm == ALGORITHM_CONCURRENCY)
        buffer_add(policies, SLICE(";qu=\"concurrent-requests\""));
    else
        write_parameter(policies, SLICE(";w="), values.window);
    write_parameter(states, SLICE("\";r="), values.remaining);
    write_parameter(states, SLICE(";t="), context->decision->standings[index].full_in);
}

/* Frees the buffer. */
static void add_written(struct http_headers *headers, slice name, struct buffer *written)
{
    slice value = written->failed ? SLICE_NONE : arena_copy(headers->arena, buffer_contents(written));
    buffer_free(written);
    if (value.data)
        http_headers_add(headers, name, value);
    else
        headers->failed = true;
}

static void add_ietf(const struct reply_context *context, struct http_headers *headers)
{
    const struct decision *decision = context->decision;
    struct buffer policies = {0}, states = {0};
    for (size_t i = 0; i < decision->count; i++)
        if (is_shown(&decision->charges[i]) && decision->charges[i].limit->sends_ietf)
            write_ietf_items(context, i, &policies, &states);
    add_written(headers, SLICE("RateLimit-Policy"), &policies);
    add_written(headers, SLICE("RateLimit"), &states);
}

static bool sends_header(const struct limit *limit, slice name)
{
    for (size_t i = 0; i < limit->header_count; i++)
        if (slice_equal_nocase(limit->headers[i].name, name))
            return true;
    return limit->sends_x_ratelimit && http_field_of(name) == HTTP_X_RATELIMIT;
}

static bool fills_header(const struct decision *decision, size_t index, slice name)
{
    for (size_t other = 0; other < decision->count; other++)
        if (other != index && is_shown(&decision->charges[other]) && outranks(decision, other, index) &&
            sends_header(decision->charges[other].limit, name))
            return false;
    return true;
}

static void add_templates(const struct reply_context *context, size_t index, struct http_headers *headers)
{
    const struct limit *limit = context->decision->charges[index].limit;
    struct template_values values = values_of_limit(context, index);
    for (size_t i = 0; i < limit->header_count; i++) {
        if (!fills_header(context->decision, index, limit->headers[i].name))
            continue;
        http_headers_remove_named(headers, limit->headers[i].name);
        headers_add_template(headers, &limit->headers[i], context, &values);
    }
}

void reply_add_quota_headers(const struct reply_context *context, struct http_headers *headers)
{
    const struct decision *decision = context->decision;
    if (!decision || decision->preflight)
        return;
    size_t described = NO_LIMIT;
    bool ietf = false;
    for (size_t i = 0; i < decision->count; i++) {
        const struct limit *limit = decision->charges[i].limit;
        if (!is_shown(&decision->charges[i]))
            continue;
        ietf |= limit->sends_ietf;
        if (limit->sends_x_ratelimit && (described == NO_LIMIT || outranks(decision, i, described)))
            described = i;
    }
    if (described != NO_LIMIT)
        add_x_ratelimit(decision, described, headers);
    if (ietf)
        add_ietf(context, headers);
    for (size_t i = 0; i < decision->count; i++)
        if (decision->charges[i].limit->header_count && is_shown(&decision->charges[i]))
            add_templates(context, i, headers);
}
