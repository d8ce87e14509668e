/* One request against its limits: what to charge, and what the store's answer means.
 * Plan, let a store fill in the charges, then judge. A decision lives in the facts' arena and borrows the
 * conf snapshot. */
#pragma once

#include "catraca/config/config.h"
#include "catraca/policy/charge.h"

/* Why limits are being consulted. */
enum occasion {
    OCCASION_REQUEST, /* a request on its way upstream */
    OCCASION_LOOKUP,  /* before a new credential is looked up: checks `counts: invalid-credential` alone */
    OCCASION_UNAUTHORIZED, /* our own 401: those limits, and the others not keyed by a caller fact */
    OCCASION_GUESS,     /* the same on an exempt route: those limits alone, or it would be a way round them */
    OCCASION_TOOL_CALL, /* an MCP tools/call: the limits that depend on `class` */
    OCCASION_MORE_MESSAGES /* the rest of an MCP batch: as REQUEST, without taking another slot */
};

enum verdict {
    VERDICT_ALLOWED,
    VERDICT_REFUSED,
    VERDICT_UNAVAILABLE, /* the store is away, and a limit is fail-closed */
};

enum { UNAVAILABLE_RETRY_AFTER = 60 }; /* seconds */

/* How one limit stands after the charge. Seconds are whole, and rounded up. */
struct standing {
    /* Set by planning. */
    struct facts *facts; /* for templates; NULL unless the charge is for a method that the request names */
    const struct pattern *own;
    const slice *key;    /* the value of each fact in the limit's key */
    const bool *missing; /* for each: the request lacks it, and the value is the address */
    slice rate_value;    /* of `rate_by`, or SLICE_NONE */
    int64_t cost;        /* of this request, even where its answer decides whether it is charged */

    /* Set by judging. */
    bool refused; /* or, for a shadow, would have */
    int64_t count, remaining;
    int64_t full_in, full_at; /* seconds until, and Unix seconds when, the bucket is full again */
    int64_t wait;             /* microseconds until the same request would fit */
};

struct decision {
    enum occasion occasion;
    size_t count; /* of the limits that apply and are not unlimited, in file order; a request that overrides
                     its method may meet one twice, on two buckets */
    struct charge *charges;
    struct standing *standings;
    bool cross_origin; /* the request comes from an origin that `cors` allows */
    bool preflight;    /* and is its preflight: the buckets are twins that only preflights use */

    enum verdict verdict;
    size_t deciding;     /* the index of the limit that answers, unless the verdict is ALLOWED */
    int64_t retry_after; /* seconds */
};

/* Each limit is charged `units` times its cost. False when `facts->fault` or `facts->wants_body` is set:
 * refuse the request, or read its body and plan again. With a count of 0 the verdict is ALLOWED already. */
MUST_USE bool decision_plan(struct decision *decision, const struct config *config, struct facts *facts,
                            enum occasion occasion, int64_t units);

void decision_judge(struct decision *decision);

struct limit_match {
    const struct limit *limit;
    const struct pattern *own; /* the pattern that gives `path.NAME`, or NULL */
};

/* The charge that `limit` would make of this request, whether or not its `when` holds. False when the rate is
 * unlimited, or as for decision_plan. */
MUST_USE bool charge_plan(struct charge *charge, struct standing *standing, const struct limit_match *match,
                          struct facts *facts);

/* The same for an operator, who names a bucket by its facts: `given` pairs such as `caller.user` and `ana`.
 * They may include `path`, and any fact that `rate_by`, `rate_from` or an override reads. `address` stands in
 * for a key fact that is not given. The action is READ. On false, `error` (in `arena`) says what is wrong. */
MUST_USE bool charge_plan_named(struct charge *charge, const struct limit *limit,
                                const struct attribute *given, size_t given_count, struct arena *arena,
                                slice *error);

/* Works out a standing's figures from a counted charge. */
void standing_measure(struct standing *standing, const struct charge *charge);

/* The slot that a job holds, from its id in any spelling that a path would match. */
struct slot_name slot_name_of_job(slice id);

/* A rate's period as headers and replies give it: in whole seconds, rounded up. */
int64_t rate_window_seconds(const struct rate *rate);
