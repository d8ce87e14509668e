/* Where charges are made: this process's memory, or Redis.
 * Each worker has its own store, on its own loop; all share one memory. */
#pragma once

#include "catraca/base/counter.h"
#include "catraca/config/config.h"
#include "catraca/net/loop.h"
#include "catraca/policy/charge.h"

#define STORE_LATE_WAIT (30 * MILLISECOND)

enum { STORE_MOST_STAGES = 4 };

/* One atomic step. The caller zeroes it, sets the first group of members, and keeps the call and its charges
 * alive until `done`. The second group is the store's. */
struct store_call {
    struct charge *charges;
    size_t count;
    void (*done)(struct store_call *call);
    int64_t slack; /* how long it can wait, unnoticed, to share a round trip; `store.gather` caps it */
    bool is_late;  /* its request has already waited out the timeout, so it gets only STORE_LATE_WAIT */
    bool may_finish_at_once; /* `done` may then come before store_submit returns */

    bool is_part; /* of a call that spans Cluster slots */
    uint8_t depth;
    int64_t submitted_at;                    /* by clock_steady */
    struct stage *stages[STORE_MOST_STAGES]; /* `depth` of them are waiting for the result */
    STAILQ_ENTRY(store_call) link;
};

/* Anything that takes calls. To supply your own, as `explain` does, embed one and set `submit`. */
struct store {
    void (*submit)(struct store *store, struct store_call *call);
};

/* Fills in each charge's state, then calls `done`, once. One store's calls on a bucket take effect in the
 * order submitted, except that later calls may overtake one that spans Cluster slots. */
static inline void store_submit(struct store *store, struct store_call *call)
{
    store->submit(store, call);
}

/* The counters of the memory store and of `store.fallback`. They outlive reloads. */
struct store_memory;

MUST_USE struct store_memory *store_memory_create(const struct store_settings *settings);
void store_memory_destroy(struct store_memory *memory);

/* A gateway's store. It calls `done` from the loop, unless the call may finish at once, and within
 * `store.timeout`. `settings` and `memory` must outlive it. */
MUST_USE struct store *store_create(struct loop *loop, const struct store_settings *settings,
                                    struct store_memory *memory);

/* Gives microseconds since the Unix epoch, as clock_wall does. */
typedef int64_t store_clock(void);

/* The memory store on the caller's clock, with no loop. It calls `done` before store_submit returns, and
 * renews no slot. */
MUST_USE struct store *store_create_immediate(struct store_memory *memory, store_clock *clock);

/* The same on a loop, which calls `done` and renews slots and reservations as store_create's does. */
MUST_USE struct store *store_create_on_clock(struct loop *loop, const struct store_settings *settings,
                                             struct store_memory *memory, store_clock *clock);

/* For a store from any of those. If anything is owed to Redis, it first runs the loop, for up to two
 * seconds, to deliver that. Calls still waiting then finish uncounted. Accepts NULL. */
void store_destroy(struct store *store);

struct store_metrics {
    struct histogram latency, batch_size; /* of round trips: microseconds, and calls */
    struct counter failures;              /* calls that were not counted */
    struct counter outages;
    struct counter away; /* 1 while any of the store is */
};

/* Any thread may read them while the store lives. */
const struct store_metrics *store_metrics(const struct store *store);
