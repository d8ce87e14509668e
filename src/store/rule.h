/* A charge restated in the whole numbers that a step works with, so that neither store divides.
 * Every number is small enough that a Lua double holds it, and the sum of any two, exactly. */
#pragma once

#include "catraca/store/store.h"

/* Tallies, backlogs and costs stop here: 126 years of microseconds. */
#define STEP_MAX INT64_C(4000000000000000)

/* How long a request holds its slot unless the store renews it. */
#define LEASE_LENGTH (15 * SECOND)

/* All that a rule depends on. It has no padding, so that memcmp can compare two. */
struct rule_source {
    int64_t count, burst, period, cost, block_for, job_expires;
    int32_t months;
    uint16_t algorithm;
    uint8_t action;
    bool count_refused;
};

struct rule {
    struct rule_source source;

    /* A bucket has room while what it has used is at most the allowance. GCRA counts microseconds, and
     * fractions of one over `denominator`; the other algorithms count units. */
    int64_t cost, cost_fraction, allowance, allowance_fraction, denominator;
    int64_t period;         /* windows: their length; concurrency: the longest that a slot is held */
    int64_t fraction_scale; /* rate.count / denominator */

    int64_t window_seen, window_end; /* what rule_window_end last worked out */
    uint64_t script_run;             /* the last run of the script that was sent this rule, */
    uint8_t script_index;            /* and its place there */
};

/* One thread's recent rules. A zeroed cache is empty and ready. */
struct rule_cache {
    struct rule rules[512];
};

/* Valid until the next rule_of on this cache. */
struct rule *rule_of(struct rule_cache *cache, const struct charge *charge);

/* The end of the window that holds `now`. */
int64_t rule_window_end(struct rule *rule, int64_t now);

/* A bucket between steps. A zeroed record is an absent one. */
struct record {
    int64_t at;    /* blocked: the block's end; else windows: their end; GCRA: when `used` was so */
    int64_t used;  /* the tally, the backlog or the slots held */
    int64_t extra; /* the previous window's tally, or the backlog's fraction */
    bool blocked;
};

/* Sets the charge's state from the record that its step left. */
void rule_report(struct rule *rule, const struct record *record, bool had_room, int64_t now,
                 struct charge *charge);

/* Whether the call is refused when this charge finds no room. */
static inline bool charge_gates(const struct charge *charge)
{
    return (charge->action == CHARGE_TAKE || charge->action == CHARGE_CHECK) && !charge->limit->shadow;
}

static inline bool charge_takes_slot(const struct charge *charge)
{
    return charge->limit->algorithm == ALGORITHM_CONCURRENCY && charge->action == CHARGE_TAKE &&
           charge->cost > 0;
}

/* A call's charges in the order of their steps: those that gate, then the others. `cursor` starts at 0. */
static inline struct charge *call_next(const struct store_call *call, size_t *cursor)
{
    while (*cursor < 2 * call->count) {
        size_t index = (*cursor)++;
        bool first_pass = index < call->count;
        struct charge *charge = &call->charges[first_pass ? index : index - call->count];
        if (charge_gates(charge) == first_pass)
            return charge;
    }
    return NULL;
}

/* By the charges' states: no gate lacked room, and none that is fail-closed went uncounted. */
bool call_is_admitted(const struct store_call *call);

/* What the rest of its call means for one step. */
enum admission {
    ADMITTED,
    REFUSED,
    REFUSED_HERE, /* by this charge, which may lack room only because an earlier one shares its bucket */
};
