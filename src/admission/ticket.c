/* Turns a request's debts into charges: some when the answer's head comes, and the rest at its end. */
#include "catraca/base/state.h"
#include "catraca/policy/answer.h"
#include "inflater.h"
#include "ledger.h"
#include "lines.h"

/* How long an answer is read for what it costs, once its client has left. */
#define ABANDONED_READ_TIME (10 * MINUTE)

static void set_state(struct ticket *ticket, enum ticket_state state)
{
    static const state_set transitions[] = {
        [TICKET_OPEN] = STATE(TICKET_ANSWERED) | STATE(TICKET_CLOSED),
        [TICKET_ANSWERED] = STATE(TICKET_CLOSED),
        [TICKET_CLOSED] = 0,
    };
    STATE_CHANGE(ticket->state, state, transitions);
}

/* Sending charges */

/* Shows the bucket's new state in the quota headers, and to the requests that wait for it. */
static void take_result(struct ticket *ticket, const struct charge *charge)
{
    const struct limit *limit = charge->limit;
    if (!charge->state.counted)
        return;
    ticket->settled_at = charge->state.now;
    for (struct decision *decision = ticket->decisions; decision; decision = decision->earlier)
        if (limit->algorithm != ALGORITHM_CONCURRENCY)
            decision_update(decision, charge);
    if (ticket->context->waiters && (limit->wait || limit->reserves)) {
        struct standing standing = {0};
        standing_measure(&standing, charge);
        waiters_notify(ticket->context->waiters, charge, standing.remaining);
    }
}

static void on_settled(struct store_call *call)
{
    struct settlement *settlement = CONTAINER_OF(call, struct settlement, call);
    struct ticket *ticket = settlement->ticket;
    for (size_t i = 0; i < call->count; i++)
        take_result(ticket, &call->charges[i]);
    if (settlement->then)
        settlement->then(settlement);
    if (--ticket->calls_in_flight == 0)
        ticket->settled(ticket);
}

struct settlement *settlement_create(struct ledger *ledger, size_t count)
{
    struct settlement *settlement = arena_array(ledger->arena, 1, sizeof *settlement);
    if (!settlement || !(settlement->call.charges = arena_take(ledger->arena, count * sizeof(struct charge))))
        return NULL;
    settlement->ticket = ledger->ticket;
    return settlement;
}

void settlement_submit(struct settlement *settlement)
{
    struct ticket *ticket = settlement->ticket;
    if (!settlement->call.count)
        return;
    settlement->call.done = on_settled;
    ticket->calls_in_flight += 2; /* one too many, so that a store that answers at once causes no callback */
    store_submit(ticket->context->store, &settlement->call);
    ticket->calls_in_flight--;
}

/* Submits the charges that were added since the last time. */
static void submit(struct ticket *ticket, struct settlement *settlement)
{
    struct ledger *ledger = ticket->ledger;
    size_t first = ledger->submitted_count;
    ledger->submitted_count = ledger->charge_count;
    settlement->ticket = ticket;
    settlement->call = (struct store_call){.charges = &ledger->charges[first],
                                           .count = ledger->charge_count - first,
                                           .may_finish_at_once = true};
    settlement_submit(settlement);
}

static struct charge *settle(struct ledger *ledger, struct debt *debt, enum charge_action action)
{
    struct charge *charge = &ledger->charges[ledger->charge_count++];
    *charge = *debt->charge;
    charge->action = action;
    charge->tentative = false;
    debt->kind = DEBT_SETTLED;
    return charge;
}

/* Charges this in place of the reservation. A shadow has made none. */
static void settle_cost(struct ledger *ledger, struct debt *debt, int64_t cost)
{
    bool is_reserved = debt->charge->action == CHARGE_RESERVE;
    debt->standing->charged = cost < RATE_MAX_COUNT ? cost : RATE_MAX_COUNT;
    if ((is_reserved || cost > 0) && !debt->charge->rate.unlimited)
        settle(ledger, debt, is_reserved ? CHARGE_SETTLE : CHARGE_FORCE)->cost = debt->standing->charged;
    debt->kind = DEBT_SETTLED;
}

static void settle_units(struct ledger *ledger, struct debt *debt, int64_t units)
{
    settle_cost(ledger, debt, units_multiply(units, debt->standing->cost));
    if (debt->advance) /* the log and the meters get a task's whole cost when it ends */
        debt->standing->charged = units_multiply(units - debt->advance, debt->standing->cost);
}

static void refund(struct ledger *ledger, struct debt *debt)
{
    const struct charge_state *taken = &debt->charge->state;
    debt->standing->charged = 0;
    debt->kind = DEBT_SETTLED;
    if (!taken->counted)
        return;
    struct charge *charge = settle(ledger, debt, CHARGE_REFUND);
    charge->window_end = taken->window_end;
    charge->local = taken->local;
}

/* The head */

/* In an MCP request several decisions may reach one bucket. Each takes its own cost for a status, but what
 * the answer reports is charged once. */
static bool is_reported_twice(const struct ledger *ledger, const struct debt *debt)
{
    if (debt->kind != DEBT_HEADER && debt->kind != DEBT_JSON)
        return false;
    for (const struct debt *other = STAILQ_FIRST(&ledger->debts); other != debt;
         other = STAILQ_NEXT(other, link))
        if (other->kind == debt->kind && charges_share_bucket(other->charge, debt->charge) &&
            (debt->kind == DEBT_HEADER || !other->call))
            return true;
    return false;
}

static bool may_come_as_trailer(const struct http_response *response, slice name)
{
    return http_list_has(http_headers_find(&response->headers, SLICE("Trailer")), name) ||
           answer_is_grpc(response);
}

static void settle_at_head(struct ledger *ledger, struct debt *debt, const struct http_response *response)
{
    bool succeeded = answer_succeeded(response);
    if (debt->kind == DEBT_STATUS) {
        settle_units(ledger, debt, counts_has_status(debt->standing->counts, response->status));
    } else if (debt->kind == DEBT_HEADER) {
        const struct counts *counts = debt->standing->counts;
        int64_t units;
        bool given = units_parse(http_headers_find(&response->headers, counts->header), &units);
        if (given || !may_come_as_trailer(response, counts->header))
            settle_units(ledger, debt, given ? units : 0);
    } else if (debt->kind == DEBT_LLM && !succeeded) {
        settle_units(ledger, debt, 0);
    } else if (debt->kind == DEBT_DELETED_JOB && succeeded) {
        settle(ledger, debt, CHARGE_RELEASE);
    } else if (debt->kind == DEBT_NEW_JOB && !succeeded) {
        debt->kind = DEBT_SLOT;
    } else if (debt->kind == DEBT_DELETED_JOB || (debt->kind == DEBT_POLLED_JOB && !succeeded)) {
        debt->kind = DEBT_SETTLED;
    }
}

/* Shadows change no request. And a tool asks for input only of a client that speaks of it. */
static bool insists_on_body(const struct ledger *ledger, const struct debt *debt)
{
    return debt_is_owed(debt) && (debt_reads_body(debt) || debt->kind == DEBT_LLM) &&
           !debt->charge->limit->shadow && (debt->kind != DEBT_CONFIRMATION || ledger->is_modern_mcp);
}

bool ticket_needs_plain_body(const struct ticket *ticket)
{
    const struct debt *debt;
    if (ticket->ledger)
        STAILQ_FOREACH (debt, &ticket->ledger->debts, link)
            if (insists_on_body(ticket->ledger, debt))
                return true;
    return false;
}

/* The debts that did not ask for a plain body read only an answer that happens to be plain, or in gzip. */
static void start_reading(struct ticket *ticket, const struct http_response *response)
{
    struct ledger *ledger = ticket->ledger;
    const struct debt *debt;
    bool is_gzip = http_content_is_gzip(&response->headers);
    if (response->status == 101 ||
        (!is_gzip && (ticket_needs_plain_body(ticket) ? !answer_is_readable(response)
                                                      : http_content_is_encoded(&response->headers))))
        return;
    ledger->hides_usage &= !is_gzip;
    llm_debts_start(ledger, response);
    STAILQ_FOREACH (debt, &ledger->debts, link) {
        if (debt_reads_body(debt)) {
            ledger->reader = answer_reader_create(ledger, response);
            break;
        }
    }
    if (is_gzip && ticket_reads_body(ticket))
        ledger->inflater = inflater_create(ledger->arena);
}

bool ticket_reads_body(const struct ticket *ticket)
{
    return ticket->ledger && (ticket->ledger->reader || ticket->ledger->meter);
}

bool ticket_changes_body(const struct ticket *ticket)
{
    return ticket->ledger && ticket->ledger->meter && ticket->ledger->hides_usage;
}

/* An MCP client acts on a response as soon as it has it, even if the stream goes on. */
bool ticket_holds_events(const struct ticket *ticket)
{
    return ticket->ledger && ticket->ledger->batch;
}

void ticket_see_head(struct ticket *ticket, const struct http_response *response)
{
    struct ledger *ledger = ticket->ledger;
    struct debt *debt;
    set_state(ticket, TICKET_ANSWERED);
    if (!ledger)
        return;
    STAILQ_FOREACH (debt, &ledger->debts, link)
        if (!debt_is_owed(debt))
            debt->kind = DEBT_SETTLED;
        else if (ledger->batch && is_reported_twice(ledger, debt))
            settle_units(ledger, debt, 0);
    STAILQ_FOREACH (debt, &ledger->debts, link)
        settle_at_head(ledger, debt, response);
    start_reading(ticket, response);
    submit(ticket, &ledger->at_head);
}

/* The body and the end */

static void settle_at_end(struct ledger *ledger, struct debt *debt, bool may_have_run);

/* With no memory, these debts wait for the end. */
static void settle_what_is_due(struct ticket *ticket)
{
    struct ledger *ledger = ticket->ledger;
    struct debt *debt;
    STAILQ_FOREACH (debt, &ledger->debts, link)
        if (debt->is_due && debt_is_owed(debt))
            settle_at_end(ledger, debt, true);
    struct settlement *settlement =
        ledger->charge_count > ledger->submitted_count ? settlement_create(ledger, 0) : NULL;
    if (settlement)
        submit(ticket, settlement);
}

static slice read_plain(struct ticket *ticket, slice piece, bool last)
{
    struct ledger *ledger = ticket->ledger;
    if (ledger->reader)
        answer_reader_read(ledger->reader, piece);
    if (ledger->reader && ticket_holds_events(ticket) && !last)
        settle_what_is_due(ticket);
    return ledger->meter ? llm_meter_read(ledger->meter, piece, last) : piece;
}

slice ticket_see_body(struct ticket *ticket, slice piece, bool last)
{
    struct ledger *ledger = ticket->ledger;
    if (!ledger)
        return piece;
    ledger->has_whole_body = last;
    if (!ledger->inflater)
        return read_plain(ticket, piece, last);
    slice input = piece, plain;
    do
        plain = inflater_read(ledger->inflater, &input);
    while (read_plain(ticket, plain, last && !plain.length).data && plain.length);
    return piece;
}

void ticket_see_trailers(struct ticket *ticket, const struct http_headers *trailers)
{
    struct debt *debt;
    int64_t units;
    if (!ticket->ledger)
        return;
    STAILQ_FOREACH (debt, &ticket->ledger->debts, link)
        if (debt->kind == DEBT_HEADER &&
            units_parse(http_headers_find(trailers, debt->standing->counts->header), &units))
            debt->units = units;
}

static bool counts_units(const struct debt *debt)
{
    return debt->kind == DEBT_STATUS || debt->kind == DEBT_HEADER || debt->kind == DEBT_JSON ||
           debt->kind == DEBT_LLM;
}

void ticket_report(struct ticket *ticket, const struct limit *limit, int64_t units)
{
    struct debt *debt;
    if (!ticket->ledger)
        return;
    STAILQ_FOREACH (debt, &ticket->ledger->debts, link) {
        if (debt->charge->limit == limit && counts_units(debt)) {
            debt->units = units;
            debt->is_reported = true;
            debt->standing->cost = 1; /* it is in them already */
            return;
        }
    }
}

/* A shadow must not keep an upstream working that would otherwise have been cancelled. Once the upstream is
 * sending, its next write will find the connection closed, so a slot need not wait for it. */
static enum ticket_want want_of(const struct ticket *ticket, const struct debt *debt)
{
    if (!debt_is_owed(debt) || debt->charge->limit->shadow || debt->kind == DEBT_POLLED_JOB ||
        debt->has_job || debt->kind == DEBT_CONFIRMATION || debt_is_of_task(debt))
        return WANTS_NOTHING;
    if (debt->kind == DEBT_SLOT)
        return ticket->state == TICKET_OPEN ? WANTS_END : WANTS_NOTHING;
    return ticket->ledger->is_modern_mcp ? WANTS_END : WANTS_ANSWER;
}

enum ticket_want ticket_wants(struct ticket *ticket)
{
    struct ledger *ledger = ticket->ledger;
    enum ticket_want most = WANTS_NOTHING;
    const struct debt *debt;
    if (!ledger || ticket->state == TICKET_CLOSED)
        return WANTS_NOTHING;
    int64_t now = loop_now(ticket->context->loop);
    if (!ledger->read_until)
        ledger->read_until = now + ABANDONED_READ_TIME;
    STAILQ_FOREACH (debt, &ledger->debts, link) {
        enum ticket_want want = want_of(ticket, debt);
        most = want > most ? want : most;
    }
    return now < ledger->read_until ? most : WANTS_NOTHING;
}

/* `may_have_run`: the upstream has answered, or has had the whole request. */
static void settle_at_end(struct ledger *ledger, struct debt *debt, bool may_have_run)
{
    bool was_cancelled = ledger->is_modern_mcp && ledger->read_until;
    if (debt->kind == DEBT_LLM && may_have_run && !debt->is_reported)
        settle_cost(ledger, debt, llm_debt_cost(ledger, debt));
    else if (counts_units(debt) && may_have_run && was_cancelled && !debt->units &&
             debt->charge->action == CHARGE_RESERVE)
        settle_cost(ledger, debt, debt->charge->cost);
    else if (counts_units(debt))
        settle_units(ledger, debt, debt->units);
    else if (debt->kind == DEBT_REFUND)
        refund(ledger, debt);
    else if (debt->kind == DEBT_SLOT || (debt->kind == DEBT_NEW_JOB && !may_have_run))
        settle(ledger, debt, CHARGE_RELEASE);
    else if (debt->kind == DEBT_NEW_JOB)
        settle(ledger, debt, CHARGE_ASSIGN)->job = debt->has_job ? debt->job : debt->charge->slot;
}

void ticket_close(struct ticket *ticket, enum request_end end)
{
    bool may_have_run = ticket->state == TICKET_ANSWERED || end == ENDED_SENT;
    if (end == ENDED_UNSENT && !may_have_run)
        ticket_add_refunds(ticket);
    set_state(ticket, TICKET_CLOSED);
    ticket->unsent = end == ENDED_UNSENT && !may_have_run;
    struct ledger *ledger = ticket->ledger;
    struct debt *debt;
    if (!ledger)
        return;
    if (ledger->reader)
        answer_reader_finish(ledger->reader);
    STAILQ_FOREACH (debt, &ledger->debts, link)
        if (debt_is_owed(debt))
            settle_at_end(ledger, debt, may_have_run);
    submit(ticket, &ledger->at_end);
}

void ticket_free(struct ticket *ticket)
{
    if (ticket->ledger && ticket->ledger->meter)
        llm_meter_free(ticket->ledger->meter);
}
