/* A store is a chain of stages. Each takes a call, and either finishes it or passes it to the next:
 *
 *     owed -> memory                                      with no `store.url`
 *     refusals -> owed -> spread -> fallback -> batcher   with Redis
 *
 * The chain owns its stages, and lends them what they share. */
#pragma once

#include "rule.h"

STAILQ_HEAD(call_list, store_call);

struct chain {
    struct loop *loop; /* NULL in an immediate store */
    const struct store_settings *settings;
    struct store_memory *memory;
    store_clock *clock; /* of `memory` */
    struct stage *last;

    struct call_list finished; /* see call_finish_later */
    struct task report_finished;
    struct timer sweep;
    size_t calls; /* in an immediate store, which sweeps by these */
    struct store_metrics metrics;
    struct rule_cache rules;
};

/* Only `size` and `submit` are required. */
struct stage_type {
    size_t size; /* of the stage's own struct, which starts with a struct stage, and is zeroed */
    void (*submit)(struct store *store, struct store_call *call);
    void (*finished)(struct stage *stage, struct store_call *call); /* see stage_pass */
    bool (*open)(struct stage *stage);                              /* false when memory is out */
    void (*close)(struct stage *stage);                             /* also after a failed `open` */
    void (*drain)(struct stage *stage); /* before any stage is closed; it may run the loop */
};

extern const struct stage_type refusals_stage, owed_stage, spread_stage, fallback_stage, batcher_stage,
    memory_stage;

struct stage {
    struct store store;
    const struct stage_type *type;
    struct chain *chain;
    struct stage *next;
};

/* Submits the call to the next stage, and has its result brought back to this stage's `finished`. */
static inline void stage_pass(struct stage *stage, struct store_call *call)
{
    call->stages[call->depth++] = stage;
    store_submit(&stage->next->store, call);
}

/* Hands the result to the last stage that waits for it, or to the caller. From inside `submit`, only if the
 * call may finish at once. */
static inline void call_finish(struct store_call *call)
{
    if (!call->depth) {
        call->done(call);
        return;
    }
    struct stage *stage = call->stages[--call->depth];
    stage->type->finished(stage, call);
}

/* The same, from the loop: for a stage that has the result at once. */
void call_finish_later(struct chain *chain, struct store_call *call);

/* For a call that has a bucket with a `shared_name`. False, and nothing submitted, when memory is out. */
MUST_USE bool submit_with_shared_tallies(struct store *next, struct store_call *call);
