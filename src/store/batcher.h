/* One worker's calls on their way to Redis: those of a turn go as one script call for each Cluster slot.
 * A batcher owns its Redis client, and borrows everything that it is created with. */
#pragma once

#include "packer.h"

enum { BATCHER_MOST_WAITING = 100000 }; /* charges, unsent or unanswered */

struct batcher;

struct batcher_owner {
    struct loop *loop;
    const struct store_settings *settings;
    struct rule_cache *rules;
    struct store_metrics *metrics;

    /* From the loop, once for each call added. Without `counted`, its charges' states are untouched. */
    void (*answered)(struct batcher_owner *owner, struct store_call *call, bool counted);
};

MUST_USE struct batcher *batcher_create(struct batcher_owner *owner);

/* Calls still waiting are answered first, and nothing may be added meanwhile. */
void batcher_destroy(struct batcher *batcher);

unsigned batcher_slot(struct batcher *batcher, const struct charge *charge);

/* The call has 1 to SCRIPT_MOST_CHARGES charges, all in `slot`. False when the queue is full or memory is
 * out. */
MUST_USE bool batcher_add(struct batcher *batcher, struct store_call *call, unsigned slot);
