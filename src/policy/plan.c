/* From a request's facts to its charges: which limits, at what rate and cost, on which buckets. */
#include "bucket.h"
#include "cors.h"

static bool facts_settled(const struct facts *facts)
{
    return facts->fault == FACTS_FINE && !facts->wants_body;
}

static bool is_consulted(const struct limit *limit, enum occasion occasion)
{
    if (limit->counts.kind == COUNTS_INVALID_CREDENTIAL)
        return occasion == OCCASION_LOOKUP || occasion == OCCASION_UNAUTHORIZED || occasion == OCCASION_GUESS;
    switch (occasion) {
    case OCCASION_LOOKUP:
    case OCCASION_GUESS:
        return false;
    case OCCASION_UNAUTHORIZED: /* nothing runs, so no slot is held */
        return !limit->keyed_by_caller && limit->algorithm != ALGORITHM_CONCURRENCY;
    case OCCASION_TOOL_CALL:
        return limit->depends_on_class;
    default:
        return true;
    }
}

/* A burst that was the count follows it. */
static void replace_count(struct rate *rate, slice text)
{
    int64_t count;
    if (!slice_to_integer(text, &count) || count == 0)
        return;
    if (count > RATE_MAX_COUNT)
        count = RATE_MAX_COUNT;
    if (rate->burst == rate->count)
        rate->burst = count;
    rate->count = count;
}

/* `rate`, then `rates`, then `rate_from`, then `overrides`: the later has the last word. */
static void choose_terms(struct charge *charge, struct standing *standing, struct facts *facts)
{
    const struct limit *limit = charge->limit;
    charge->rate = limit->rate;
    standing->cost = limit->cost;
    if (limit->rate_by) {
        standing->rate_value = facts_get(facts, limit->rate_by, standing->own);
        const struct named_rate *named =
            standing->rate_value.data ? limit_find_rate(limit, standing->rate_value) : NULL;
        if (named)
            charge->rate = named->rate;
    }
    if (limit->rate_from)
        replace_count(&charge->rate, facts_get(facts, limit->rate_from, standing->own));
    for (size_t i = 0; i < limit->override_count; i++) {
        const struct override *override = &limit->overrides[i];
        const struct pattern *own = standing->own;
        if (!condition_holds(override->when, facts, &own))
            continue;
        if (override->rate)
            charge->rate = *override->rate;
        if (override->cost >= 0)
            standing->cost = override->cost;
        return;
    }
}

static void choose_action(struct charge *charge, struct standing *standing, enum occasion occasion,
                          int64_t units)
{
    const struct limit *limit = charge->limit;
    if (limit->algorithm == ALGORITHM_CONCURRENCY) {
        bool takes = standing->cost > 0 && occasion != OCCASION_MORE_MESSAGES;
        charge->action = takes ? CHARGE_TAKE : CHARGE_READ;
        charge->cost = standing->cost = takes;
        charge->slot = slot_name_of_request();
        return;
    }
    /* Past the largest count, one cost fits as little as another. */
    if (__builtin_mul_overflow(standing->cost, units, &standing->cost) || standing->cost > RATE_MAX_COUNT)
        standing->cost = RATE_MAX_COUNT + 1;
    if (limit->counts.kind == COUNTS_REQUESTS || limit->counts.kind == COUNTS_INVALID_CREDENTIAL) {
        charge->action = occasion == OCCASION_LOOKUP ? CHARGE_CHECK : CHARGE_TAKE;
        charge->cost = standing->cost;
    } else {
        charge->action = CHARGE_CHECK;
        charge->cost = standing->cost > 0;
    }
}

/* False when memory is out. */
static bool read_key(struct standing *standing, const struct limit *limit, struct facts *facts)
{
    static const struct fact address = {.kind = FACT_ADDRESS, .text = SLICE_INIT("address")};
    slice *key = arena_take(facts->arena, limit->key_count * (sizeof(slice) + sizeof(bool)));
    if (!key)
        return false;
    bool *missing = (bool *)(key + limit->key_count);
    for (size_t i = 0; i < limit->key_count; i++) {
        key[i] = facts_get(facts, &limit->key[i], standing->own);
        missing[i] = key[i].length == 0;
        if (missing[i])
            key[i] = facts_get(facts, &address, NULL);
    }
    standing->key = key;
    standing->missing = missing;
    return true;
}

struct planning {
    struct facts *facts;
    enum occasion occasion;
    int64_t units;
    bool preflight;
};

/* False when the rate is unlimited, or memory is out. */
static bool plan(struct charge *charge, struct standing *standing, const struct limit_match *match,
                 const struct planning *planning)
{
    *charge = (struct charge){.limit = match->limit};
    *standing = (struct standing){.own = match->own};
    choose_terms(charge, standing, planning->facts);
    if (charge->rate.unlimited)
        return false;
    choose_action(charge, standing, planning->occasion, planning->units);
    if (read_key(standing, match->limit, planning->facts) &&
        bucket_name(charge, standing, planning->preflight))
        return true;
    planning->facts->fault = FACTS_NO_MEMORY;
    return false;
}

bool charge_plan(struct charge *charge, struct standing *standing, const struct limit_match *match,
                 struct facts *facts)
{
    return plan(charge, standing, match, &(struct planning){facts, OCCASION_REQUEST, 1, false}) &&
           facts_settled(facts);
}

bool decision_plan(struct decision *decision, const struct config *config, struct facts *facts,
                   enum occasion occasion, int64_t units)
{
    *decision = (struct decision){.occasion = occasion,
                                  .cross_origin = cors_allowed_origin(config, facts->request).data != NULL};
    decision->preflight = decision->cross_origin && request_is_preflight(facts->request);

    const struct limit_match *matches;
    size_t count = config_match_limits(config, facts, &matches);
    if (count == 0 || !facts_settled(facts))
        return facts_settled(facts);
    decision->charges = arena_take(facts->arena, count * sizeof *decision->charges);
    decision->standings = arena_take(facts->arena, count * sizeof *decision->standings);
    if (!decision->charges || !decision->standings) {
        facts->fault = FACTS_NO_MEMORY;
        return false;
    }

    struct planning planning = {facts, occasion, units, decision->preflight};
    size_t planned = 0;
    for (size_t i = 0; i < count; i++)
        if (is_consulted(matches[i].limit, occasion))
            planned +=
                plan(&decision->charges[planned], &decision->standings[planned], &matches[i], &planning);
    if (!facts_settled(facts))
        return false;
    decision->count = planned;
    return true;
}
