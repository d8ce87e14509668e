/* The inside of a settlement: settlement.c keeps the debts and turns them into charges, and
 * settlement_body.c fills in what the answer's body says of each. */
#pragma once

#include "catraca/base/json_pick.h"
#include "catraca/http/sse.h"
#include "catraca/policy/settlement.h"

#include <sys/queue.h>

enum debt_kind {
    DEBT_SETTLED,
    DEBT_STATUS,
    DEBT_HEADER,
    DEBT_JSON,
    DEBT_SLOT,        /* freed when the request ends */
    DEBT_NEW_JOB,     /* a slot that goes to the job, unless the answer shows that there is none */
    DEBT_POLLED_JOB,  /* another request's slot, freed if the body shows `ends_when` */
    DEBT_DELETED_JOB, /* the same, freed if the answer is a success */
};

struct debt {
    STAILQ_ENTRY(debt) link;
    enum debt_kind kind;
    const struct charge *charge;    /* as planned */
    struct decision *decision;      /* that has the charge; NULL for another request's job */
    const struct mcp_message *call; /* NULL when it is the whole request's */
    const struct json_pick *picks;  /* or NULL, when the body is not read for it */
    int64_t units;
    bool named;
    struct slot_name job;
};

struct settlement {
    struct arena *arena;
    STAILQ_HEAD(, debt) debts;
    size_t count, capacity;
    struct charge *charges; /* room for one for each debt, so that settling cannot fail */
    size_t charged;
    struct decision *shown;        /* by the quota headers */
    const struct mcp_batch *batch; /* or NULL */
    struct watch *watch;           /* while the body is read */
};

struct watch {
    struct json_picker picker;
    struct sse_reader events;
    bool has_events;
    struct settlement *settlement;
};

static inline bool debt_reads_body(const struct debt *debt)
{
    return debt->kind == DEBT_JSON || debt->kind == DEBT_POLLED_JOB ||
           (debt->kind == DEBT_NEW_JOB && !debt->named);
}

/* Starts to read the body of this answer, if any debt needs it. */
void settlement_watch(struct settlement *settlement, const struct http_response *response);

/* Whole units, rounded up, from a number that is not negative. */
MUST_USE bool units_parse(slice text, int64_t *units);
