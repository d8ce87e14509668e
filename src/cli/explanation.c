#include "explanation.h"

#include "catraca/config/units.h"
#include "catraca/policy/decision.h"

#include <stdio.h>

static const char *const algorithm_names[] = {
    [ALGORITHM_GCRA] = "gcra",
    [ALGORITHM_FIXED_WINDOW] = "fixed-window",
    [ALGORITHM_SLIDING_WINDOW] = "sliding-window",
    [ALGORITHM_CONCURRENCY] = "concurrency",
};

struct explanation {
    const struct config *config;
    struct facts *facts;
    const struct caller_query *caller;
    struct buffer out;
};

/* Control characters could drive the terminal. */
static void add_text(struct buffer *out, slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = (unsigned char)text.data[i];
        if (c < ' ' || c == 0x7f)
            buffer_add_format(out, "%%%02X", c);
        else
            buffer_add(out, (slice){text.data + i, 1});
    }
}

static void start_line(struct buffer *out, const char *label, slice text)
{
    buffer_add_format(out, "%s%-10s", buffer_length(out) ? "\n" : "", label);
    add_text(out, text);
}

static void add_pair(struct buffer *out, slice name, slice value)
{
    add_text(out, name);
    buffer_add(out, SLICE("="));
    add_text(out, value);
}

static void write_route(struct buffer *out, const struct route *route, const struct facts *facts)
{
    start_line(out, "route", facts->route ? facts->route->text : SLICE("(any path)"));
    if (facts->class.data)
        start_line(out, "class", facts->class);
    for (size_t i = 0; i < route->upstream->count; i++) {
        const struct endpoint *endpoint = &route->upstream->endpoints[i];
        start_line(out, "upstream", endpoint->tls ? SLICE("https://") : SLICE("http://"));
        add_text(out, endpoint->authority);
    }
}

static void write_caller(struct buffer *out, const struct caller_query *caller)
{
    const struct identity *identity = &caller->identity;
    if (!identity->kind.data) {
        start_line(out, "caller", SLICE("anonymous"));
        if (caller->kind && caller->status != CALLER_AMBIGUOUS)
            buffer_add_format(out, " (the credential is not a valid %s)", caller->kind->name.data);
        return;
    }
    start_line(out, "caller", identity->kind);
    if (!identity->verified)
        buffer_add(out, caller->status == CALLER_UNVERIFIED
                            ? SLICE(" (not verified: its lookup cannot answer)")
                            : SLICE(" (left for the upstream to verify)"));
    start_line(out, "", SLICE("caller."));
    add_pair(out, SLICE("id"), identity->id);
    for (size_t i = 0; i < identity->attribute_count; i++) {
        start_line(out, "", SLICE("caller."));
        add_pair(out, identity->attributes[i].name, identity->attributes[i].value);
    }
}

/* A header, a cookie, a parameter or a member may hold a secret that the conf knows nothing of. */
static void add_fact(struct buffer *out, const struct fact *fact, slice value)
{
    bool may_be_secret = fact->kind >= FACT_HEADER && fact->kind <= FACT_BODY;
    add_pair(out, fact->text, may_be_secret ? SLICE("(as sent)") : value);
}

static void write_key(struct buffer *out, const struct limit *limit, const struct standing *standing)
{
    for (size_t i = 0; i < limit->key_count; i++) {
        start_line(out, i ? "" : "  key", SLICE(""));
        if (standing->missing[i]) {
            add_pair(out, SLICE("address"), standing->key[i]);
            buffer_add_format(out, " (for want of %s)", limit->key[i].text.data);
        } else {
            add_fact(out, &limit->key[i], standing->key[i]);
        }
    }
}

static void write_rate(struct buffer *out, const struct charge *charge, const struct standing *standing)
{
    const struct limit *limit = charge->limit;
    start_line(out, "  rate", SLICE(""));
    if (limit->algorithm == ALGORITHM_CONCURRENCY)
        buffer_add_format(out, "%lld at once", (long long)charge->rate.count);
    else
        rate_write(&charge->rate, out);
    buffer_add_format(out, ", %s", algorithm_names[limit->algorithm]);
    if (standing->rate_value.data) {
        buffer_add(out, SLICE(", for "));
        add_fact(out, limit->rate_by, standing->rate_value);
    }
}

static void write_cost(struct buffer *out, const struct counts *counts, int64_t cost)
{
    start_line(out, "  cost", SLICE(""));
    if (cost && (counts->kind == COUNTS_HEADER || counts->kind == COUNTS_JSON)) {
        buffer_add_format(out, "what the answer reports in %s", counts->source.data);
        return;
    }
    buffer_add_integer(out, cost);
    for (size_t i = 0; i < counts->status_count; i++)
        buffer_add_format(out, "%s%d", i ? " or " : ", if the upstream answers ", counts->statuses[i]);
}

static void write_limits(struct buffer *out, const struct decision *decision)
{
    if (!decision->count)
        start_line(out, "limits", SLICE("none"));
    for (size_t i = 0; i < decision->count; i++) {
        const struct limit *limit = decision->charges[i].limit;
        start_line(out, "limit", limit->name);
        if (limit->shadow)
            buffer_add(out, SLICE(" (shadow)"));
        write_key(out, limit, &decision->standings[i]);
        write_rate(out, &decision->charges[i], &decision->standings[i]);
        write_cost(out, &limit->counts, decision->standings[i].cost);
    }
}

static void write_request(struct explanation *explanation)
{
    struct facts *facts = explanation->facts;
    struct buffer *out = &explanation->out;
    const struct route *route = config_route(explanation->config, facts);
    write_route(out, route, facts);
    write_caller(out, explanation->caller);
    facts->caller = explanation->caller->identity;
    struct decision decision;
    if (route->exempt)
        start_line(out, "limits", SLICE("none: the route is exempt"));
    else if (decision_plan(&decision, explanation->config, facts, OCCASION_REQUEST, 1))
        write_limits(out, &decision);
}

bool explanation_print(const struct config *config, struct facts *facts, const struct caller_query *caller)
{
    struct explanation explanation = {config, facts, caller, {0}};
    if (!facts->fault)
        write_request(&explanation);
    bool whole =
        !explanation.out.failed && facts->fault != FACTS_NO_MEMORY && caller->status != CALLER_NO_MEMORY;
    if (whole)
        printf("%.*s\n", SLICE_ARGS(buffer_contents(&explanation.out)));
    buffer_free(&explanation.out);
    return whole;
}
