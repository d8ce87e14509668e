#include "answer.h"
#include "settlement_debt.h"

static bool owe(struct settlement **place, struct arena *arena, struct debt debt)
{
    if (!*place) {
        if (!(*place = arena_array(arena, 1, sizeof **place)))
            return false;
        (*place)->arena = arena;
        STAILQ_INIT(&(*place)->debts);
    }
    struct settlement *settlement = *place;
    if (settlement->count == settlement->capacity) {
        size_t capacity = 2 * settlement->capacity + 1;
        struct charge *charges = arena_take(arena, capacity * sizeof *charges);
        if (!charges)
            return false;
        settlement->charges = charges;
        settlement->capacity = capacity;
    }
    struct debt *kept = arena_take(arena, sizeof *kept);
    if (!kept)
        return false;
    *kept = debt;
    STAILQ_INSERT_TAIL(&settlement->debts, kept, link);
    settlement->count++;
    return true;
}

static enum debt_kind kind_of(const struct charge *charge)
{
    const struct limit *limit = charge->limit;
    if (charge->cost == 0)
        return DEBT_SETTLED;
    if (limit->algorithm == ALGORITHM_CONCURRENCY)
        return limit->job ? DEBT_NEW_JOB : DEBT_SLOT;
    switch (limit->counts.kind) {
    case COUNTS_STATUS:
        return DEBT_STATUS;
    case COUNTS_HEADER:
        return DEBT_HEADER;
    case COUNTS_JSON:
        return DEBT_JSON;
    default:
        return DEBT_SETTLED;
    }
}

bool settlement_add(struct settlement **settlement, struct arena *arena, struct decision *decision,
                    const struct mcp_message *call)
{
    for (size_t i = 0; i < decision->count; i++) {
        const struct charge *charge = &decision->charges[i];
        enum debt_kind kind = kind_of(charge);
        if (kind != DEBT_SETTLED &&
            !owe(settlement, arena,
                 (struct debt){.kind = kind, .charge = charge, .decision = decision, .call = call}))
            return false;
    }
    return true;
}

/* Plans on a copy of the facts: a request that cannot name the bucket frees nothing, but is not refused. */
static bool watch_job(struct settlement **settlement, struct facts facts, const struct limit *limit,
                      enum debt_kind kind)
{
    struct charge *charge = arena_take(facts.arena, sizeof *charge);
    struct standing standing;
    if (!charge)
        return false;
    if (!charge_plan(charge, &standing, &(struct limit_match){limit, limit->job->path}, &facts))
        return facts.fault != FACTS_NO_MEMORY;
    charge->slot = slot_name_of_job(pattern_capture(limit->job->path, &facts, SLICE("id")));
    return owe(settlement, facts.arena, (struct debt){.kind = kind, .charge = charge});
}

static bool watch_jobs(struct settlement **settlement, const struct config *config, const struct facts *facts)
{
    bool polls = slice_equal(facts->request->method, SLICE("GET"));
    if (!polls && !slice_equal(facts->request->method, SLICE("DELETE")))
        return true;
    for (size_t i = 0; i < config->job_limit_count; i++) {
        const struct limit *limit = config->job_limits[i];
        if ((!polls || limit->job->ending_count) && pattern_matches(limit->job->path, facts) &&
            !watch_job(settlement, *facts, limit, polls ? DEBT_POLLED_JOB : DEBT_DELETED_JOB))
            return false;
    }
    return true;
}

bool settlement_open(struct settlement **settlement, const struct config *config, struct facts *facts,
                     struct decision *decision)
{
    bool opened = settlement_add(settlement, facts->arena, decision, NULL) &&
                  (!config->job_limit_count || watch_jobs(settlement, config, facts));
    if (*settlement)
        (*settlement)->shown = decision;
    return opened;
}

void settlement_expect_mcp(struct settlement *settlement, const struct mcp_batch *batch)
{
    settlement->batch = batch;
}

/* A decision that was refused took nothing, and nor did a shadow that found no free slot. */
static bool is_owed(const struct debt *debt)
{
    const struct charge *charge = debt->charge;
    if (debt->kind == DEBT_SETTLED || !debt->decision)
        return debt->kind != DEBT_SETTLED;
    if (charge->limit->algorithm == ALGORITHM_CONCURRENCY && charge->state.counted && !charge->state.had_room)
        return false;
    return debt->decision->verdict == VERDICT_ALLOWED;
}

void settlement_cancel(struct settlement *settlement)
{
    struct debt *debt;
    STAILQ_FOREACH (debt, &settlement->debts, link)
        if (debt->kind == DEBT_NEW_JOB)
            debt->kind = DEBT_SLOT;
}

bool settlement_reads_body(const struct settlement *settlement)
{
    const struct debt *debt;
    STAILQ_FOREACH (debt, &settlement->debts, link)
        if (is_owed(debt) && debt_reads_body(debt))
            return true;
    return false;
}

bool settlement_awaits_answer(const struct settlement *settlement)
{
    const struct debt *debt;
    STAILQ_FOREACH (debt, &settlement->debts, link)
        if (is_owed(debt) && debt->kind != DEBT_SLOT && debt->kind != DEBT_POLLED_JOB && !debt->named)
            return true;
    return false;
}

bool charges_share_bucket(const struct charge *a, const struct charge *b)
{
    return memcmp(a->bucket.name, b->bucket.name, sizeof a->bucket.name) == 0;
}

/* In an MCP request several decisions may reach one bucket. Each takes its own cost for a status, but what
 * the answer reports is charged once. */
static bool is_reported_twice(const struct settlement *settlement, const struct debt *debt)
{
    if (debt->kind != DEBT_HEADER && debt->kind != DEBT_JSON)
        return false;
    for (const struct debt *other = STAILQ_FIRST(&settlement->debts); other != debt;
         other = STAILQ_NEXT(other, link))
        if (other->kind == debt->kind && charges_share_bucket(other->charge, debt->charge) &&
            (debt->kind == DEBT_HEADER || !other->call))
            return true;
    return false;
}

static struct charge *settle(struct settlement *settlement, struct debt *debt, enum charge_action action)
{
    struct charge *charge = &settlement->charges[settlement->charged++];
    *charge = *debt->charge;
    charge->action = action;
    debt->kind = DEBT_SETTLED;
    return charge;
}

static void settle_units(struct settlement *settlement, struct debt *debt, int64_t units)
{
    if (units > 0)
        settle(settlement, debt, CHARGE_FORCE)->cost = units < RATE_MAX_COUNT ? units : RATE_MAX_COUNT;
    debt->kind = DEBT_SETTLED;
}

static void settle_at_head(struct settlement *settlement, struct debt *debt,
                           const struct http_response *response)
{
    const struct counts *counts = &debt->charge->limit->counts;
    bool succeeded = answer_succeeded(response);
    int64_t units = 0;
    if (debt->kind == DEBT_STATUS) {
        if (counts_has_status(counts, response->status))
            units = debt->decision->standings[debt->charge - debt->decision->charges].cost;
        settle_units(settlement, debt, units);
    } else if (debt->kind == DEBT_HEADER) {
        bool given = units_parse(http_headers_find(&response->headers, counts->source), &units);
        settle_units(settlement, debt, given ? units : 0);
    } else if (debt->kind == DEBT_DELETED_JOB && succeeded) {
        settle(settlement, debt, CHARGE_RELEASE);
    } else if (debt->kind == DEBT_NEW_JOB && !succeeded) {
        debt->kind = DEBT_SLOT;
    } else if (debt->kind == DEBT_DELETED_JOB || (debt->kind == DEBT_POLLED_JOB && !succeeded)) {
        debt->kind = DEBT_SETTLED;
    }
}

size_t settlement_at_head(struct settlement *settlement, const struct http_response *response,
                          struct charge **charges)
{
    struct debt *debt;
    STAILQ_FOREACH (debt, &settlement->debts, link)
        if (!is_owed(debt) || (settlement->batch && is_reported_twice(settlement, debt)))
            debt->kind = DEBT_SETTLED;
    STAILQ_FOREACH (debt, &settlement->debts, link)
        settle_at_head(settlement, debt, response);
    settlement_watch(settlement, response);
    *charges = settlement->charges;
    return settlement->charged;
}

void settlement_show(struct decision *decision, const struct charge *later)
{
    for (size_t i = 0; later->state.counted && i < decision->count; i++) {
        if (charges_share_bucket(&decision->charges[i], later)) {
            struct charge_state *state = &decision->charges[i].state;
            bool had_room = !state->counted || state->had_room; /* is_owed still needs it */
            *state = later->state;
            state->had_room = had_room;
            standing_measure(&decision->standings[i], &decision->charges[i]);
        }
    }
}

void settlement_charged(struct settlement *settlement)
{
    for (size_t i = 0; settlement->shown && i < settlement->charged; i++)
        if (settlement->charges[i].action == CHARGE_FORCE)
            settlement_show(settlement->shown, &settlement->charges[i]);
}

/* Charges made at the head may still be in the store's hands, so these go after them. */
size_t settlement_at_end(struct settlement *settlement, struct charge **charges)
{
    size_t first = settlement->charged;
    if (settlement->watch)
        json_picker_finish(&settlement->watch->picker);
    struct debt *debt;
    STAILQ_FOREACH (debt, &settlement->debts, link) {
        if (!is_owed(debt))
            continue;
        if (debt->kind == DEBT_JSON)
            settle_units(settlement, debt, debt->units);
        else if (debt->kind == DEBT_SLOT)
            settle(settlement, debt, CHARGE_RELEASE);
        else if (debt->kind == DEBT_NEW_JOB)
            settle(settlement, debt, CHARGE_ASSIGN)->job = debt->named ? debt->job : debt->charge->slot;
    }
    *charges = first < settlement->charged ? &settlement->charges[first] : NULL;
    return settlement->charged - first;
}

void settlement_close(struct settlement *settlement)
{
    if (settlement->watch)
        json_picker_free(&settlement->watch->picker);
}
