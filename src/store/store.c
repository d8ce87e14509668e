#include "catraca/store/store.h"

#include "leases.h"
#include "memory.h"
#include "spread.h"

#include <stdlib.h>

struct store {
    struct loop *loop;
    const struct store_settings *settings;
    struct store_memory *memory;
    struct batcher *batcher; /* NULL for the memory store, and while the store is destroyed */
    struct batcher_owner as_batcher_owner;
    struct spread_owner as_spread_owner;

    struct call_list here; /* calls that do not reach Redis: all of the memory store's, and failed ones */
    struct task run_here;
    struct timer tick;
    struct leases leases;

    struct store_metrics metrics;
    struct rule_cache rules;
};

static void finish(struct store *store, struct store_call *call)
{
    if (!call->is_part) {
        bool admitted = call_is_admitted(call), counted = true;
        for (const struct charge *charge = call->charges; charge < call->charges + call->count; charge++) {
            counted &= charge->state.counted && !charge->state.local;
            if (admitted && charge_takes_slot(charge) && charge->state.had_room)
                leases_add(&store->leases, charge, loop_now(store->loop));
        }
        counter_add(&store->metrics.failures, !counted);
    }
    call->done(call);
}

/* A call that a fail-closed limit turns away is charged to none of its limits, here or in Redis. */
static void fail(struct store *store, struct store_call *call)
{
    if (store->settings->fallback_local && call_is_admitted(call))
        memory_charge(store->memory, &store->rules, call, true, clock_wall);
    finish(store, call);
}

/* What Redis was told to forget, the fallback must not remember at the next outage. */
static void forget_locally(struct store *store, const struct store_call *call)
{
    for (size_t i = 0; i < call->count; i++) {
        enum charge_action action = call->charges[i].action;
        if (action != CHARGE_RESET && action != CHARGE_UNBLOCK && action != CHARGE_RELEASE &&
            action != CHARGE_ASSIGN)
            continue;
        struct charge copy = call->charges[i];
        copy.action = action == CHARGE_ASSIGN ? CHARGE_RELEASE : action;
        memory_charge(store->memory, &store->rules, &(struct store_call){.charges = &copy, .count = 1}, true,
                      clock_wall);
    }
}

static void on_answered(struct batcher_owner *owner, struct store_call *call, bool counted)
{
    struct store *store = CONTAINER_OF(owner, struct store, as_batcher_owner);
    if (!counted) {
        fail(store, call);
        return;
    }
    if (store->settings->fallback_local)
        forget_locally(store, call);
    finish(store, call);
}

static void run_here(struct task *task)
{
    struct store *store = CONTAINER_OF(task, struct store, run_here);
    struct store_call *call = STAILQ_FIRST(&store->here);
    STAILQ_INIT(&store->here);
    for (struct store_call *next; call; call = next) {
        next = STAILQ_NEXT(call, link);
        if (store->settings->url && call->count) {
            fail(store, call);
        } else {
            memory_charge(store->memory, &store->rules, call, false, clock_wall);
            finish(store, call);
        }
    }
}

static void keep_here(struct store *store, struct store_call *call)
{
    STAILQ_INSERT_TAIL(&store->here, call, link);
    task_defer(store->loop, &store->run_here);
}

static void send_part(struct spread_owner *owner, struct store_call *part, unsigned slot)
{
    struct store *store = CONTAINER_OF(owner, struct store, as_spread_owner);
    if (!store->batcher || !batcher_add(store->batcher, part, slot))
        keep_here(store, part);
}

static void release_part(struct spread_owner *owner, const struct charge *charge)
{
    leases_give_back(CONTAINER_OF(owner, struct store, as_spread_owner), charge);
}

static void on_spread_finished(struct spread_owner *owner, struct store_call *call)
{
    finish(CONTAINER_OF(owner, struct store, as_spread_owner), call);
}

static bool send_to_redis(struct store *store, struct store_call *call)
{
    unsigned slot = batcher_slot(store->batcher, call->charges);
    bool whole = call->count <= SCRIPT_MOST_CHARGES;
    for (size_t i = 1; whole && i < call->count; i++)
        whole = batcher_slot(store->batcher, &call->charges[i]) == slot;
    return whole ? batcher_add(store->batcher, call, slot) : spread_start(&store->as_spread_owner, call);
}

void store_submit(struct store *store, struct store_call *call)
{
    call->is_part = false;
    for (struct charge *charge = call->charges; charge < call->charges + call->count; charge++) {
        charge->state = (struct charge_state){0};
        if (charge->action == CHARGE_RELEASE || charge->action == CHARGE_ASSIGN)
            leases_remove(&store->leases, charge);
    }
    if (!store->batcher || !call->count || !send_to_redis(store, call))
        keep_here(store, call);
}

static void on_tick(struct timer *timer)
{
    struct store *store = CONTAINER_OF(timer, struct store, tick);
    leases_renew(&store->leases, store, loop_now(store->loop));
    memory_sweep(store->memory, clock_wall());
    timer_set(timer, SECOND);
}

struct store *store_create(struct loop *loop, const struct store_settings *settings,
                           struct store_memory *memory)
{
    struct store *store = calloc(1, sizeof *store);
    if (!store)
        return NULL;
    store->loop = loop;
    store->settings = settings;
    store->memory = memory;
    store->run_here.run = run_here;
    STAILQ_INIT(&store->here);
    if (settings->url) {
        store->as_batcher_owner =
            (struct batcher_owner){loop, settings, &store->rules, &store->metrics, on_answered};
        store->batcher = batcher_create(&store->as_batcher_owner);
        if (!store->batcher) {
            free(store);
            return NULL;
        }
        store->as_spread_owner =
            (struct spread_owner){store->batcher, send_part, release_part, on_spread_finished};
    }
    timer_init(&store->tick, loop, on_tick);
    timer_set(&store->tick, SECOND);
    return store;
}

void store_destroy(struct store *store)
{
    if (!store)
        return;
    struct batcher *batcher = store->batcher;
    store->batcher = NULL;
    if (batcher)
        batcher_destroy(batcher);
    while (!STAILQ_EMPTY(&store->here))
        run_here(&store->run_here);
    task_cancel(&store->run_here);
    timer_stop(&store->tick);
    leases_free(&store->leases);
    free(store);
}

const struct store_metrics *store_metrics(const struct store *store)
{
    return &store->metrics;
}
