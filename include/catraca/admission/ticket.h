/* All that a granted request still owes: reservations to settle against its answer (`counts`), slots to free
 * or to hand to a job, and jobs that its answer shows to have ended.
 *
 * Show the ticket the answer's head, body and trailers as they come, and close it once. While it is settling,
 * hold the answer back, so that a client never learns of something that the store has not yet seen.
 * A ticket uses the request's arena, which must last until it is closed and no longer settling. */
#pragma once

#include "catraca/admission/context.h"
#include "catraca/policy/mcp.h"

struct ticket {
    /* The owner sets this once the request is granted. It comes from the loop, each time that the ticket
     * stops settling. */
    void (*settled)(struct ticket *ticket);

    struct decision *decisions; /* the last that was judged for the request; it leads to the earlier ones */
    int64_t settled_at;         /* the store's time at its latest settlement, or 0 */
    bool unsent;                /* it was closed, and its request had reached no upstream */

    /* The rest is the ticket's own. */
    const struct admission_context *context;
    struct arena *arena;
    struct ledger *ledger; /* NULL while there is no debt, as for most requests */
    unsigned calls_in_flight;
    enum ticket_state { TICKET_OPEN, TICKET_ANSWERED, TICKET_CLOSED } state;
};

static inline bool ticket_is_settling(const struct ticket *ticket)
{
    return ticket->calls_in_flight;
}

/* Whether the upstream must be asked for a whole, uncompressed body. Shadows never ask. */
bool ticket_needs_plain_body(const struct ticket *ticket);

/* After the head: whether it reads the body. And whether closing it may have the store to tell. */
bool ticket_reads_body(const struct ticket *ticket);

static inline bool ticket_has_debts(const struct ticket *ticket)
{
    return ticket->ledger;
}

/* Once the ticket has settled after the head, the request's quota headers show what the head cost. */
void ticket_see_head(struct ticket *ticket, const struct http_response *response);

/* Returns what the client gets of the piece, valid until the next one or ticket_free; SLICE_NONE when memory
 * is out. That differs only if, after the head, the ticket says that it changes the body. */
MUST_USE slice ticket_see_body(struct ticket *ticket, slice piece, bool last);
bool ticket_changes_body(const struct ticket *ticket);

/* Whether a stream's events are held while it is settling, and not only the stream's end. */
bool ticket_holds_events(const struct ticket *ticket);

void ticket_see_trailers(struct ticket *ticket, const struct http_headers *trailers);

/* For an owner that knows what the answer reported for a limit, and has no answer to show. */
void ticket_report(struct ticket *ticket, const struct limit *limit, int64_t units);

/* What the ticket still wants of the upstream, once the client has left. */
enum ticket_want {
    WANTS_NOTHING, /* cancel the request */
    WANTS_END,     /* a slot is held while the upstream works: tell it to stop, and wait until it has */
    WANTS_ANSWER,  /* read on: the answer has yet to tell its cost, or its job */
};

/* Ask again after each piece of the answer. */
enum ticket_want ticket_wants(struct ticket *ticket);

static inline bool ticket_wants_answer(struct ticket *ticket)
{
    return ticket_wants(ticket) != WANTS_NOTHING;
}

enum request_end {
    ENDED_REFUSED,     /* by a later step of its admission; the earlier steps stay charged */
    ENDED_UNSENT,      /* no byte of it reached an upstream, so its units are given back */
    ENDED_PARTLY_SENT, /* its body was cut short, so it started nothing unless an answer says so */
    ENDED_SENT,        /* whether or not an answer came, or all of one */
};

/* Makes the charges that are left. */
void ticket_close(struct ticket *ticket, enum request_end end);

/* For a ticket that has seen a body. */
void ticket_free(struct ticket *ticket);
