/* Where charges are made: this process's memory, or Redis, with one turn's calls in one round trip.
 * Each worker has its own store, on its own loop; all share one memory. */
#pragma once

#include "catraca/base/counter.h"
#include "catraca/config/config.h"
#include "catraca/net/loop.h"
#include "catraca/policy/charge.h"

/* The counters of the memory store and of `store.fallback`. They outlive reloads. */
struct store_memory;

MUST_USE struct store_memory *store_memory_create(const struct store_settings *settings);
void store_memory_destroy(struct store_memory *memory);

struct store;

/* `settings` and `memory` must outlive the store. */
MUST_USE struct store *store_create(struct loop *loop, const struct store_settings *settings,
                                    struct store_memory *memory);

/* Calls still waiting finish first; those for Redis, uncounted. */
void store_destroy(struct store *store);

#define STORE_LATE_WAIT (30 * MILLISECOND)

/* One atomic step. The caller sets the first four members, and keeps the call and its charges alive until
 * `done`; the rest is the store's. */
struct store_call {
    struct charge *charges;
    size_t count;
    void (*done)(struct store_call *call);
    bool is_late; /* its request has already waited out the timeout, so it gets only STORE_LATE_WAIT */

    bool is_part;
    STAILQ_ENTRY(store_call) link;
};

/* Fills in each charge's state, then calls `done`: always, from the loop, and within `store.timeout`.
 * One store's calls on a bucket take effect in the order submitted, except that later calls may overtake one
 * that spans Cluster slots. */
void store_submit(struct store *store, struct store_call *call);

struct store_metrics {
    struct histogram latency, batch_size; /* of round trips: microseconds, and calls */
    struct counter failures;              /* calls that were not counted */
    struct counter outages;
    struct counter away; /* 1 while any of the store is */
};

/* Any thread may read them while the store lives. */
const struct store_metrics *store_metrics(const struct store *store);
