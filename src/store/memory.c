#include "memory.h"

#include "journal.h"
#include "shards.h"

#include <malloc.h>
#include <stdlib.h>

enum {
    LEAST_SHARD_BOUND = 8192, /* so that keys fall evenly, and no shard fills long before the others */
    CALLS_A_SWEEP = 16384,    /* on the caller's clock, which may race through seconds */
    TRIM_AFTER = 256 * 1024,
};

struct store_memory *store_memory_create(const struct store_settings *settings)
{
    struct store_memory *memory = aligned_alloc(_Alignof(struct store_memory), sizeof *memory);
    if (!memory)
        return NULL;
    *memory = (struct store_memory){.shard_count = 1, .bound = (size_t)settings->max_keys};
    while (memory->shard_count < MOST_SHARDS && memory->bound / 2 >= LEAST_SHARD_BOUND) {
        memory->shard_count *= 2;
        memory->bound /= 2;
    }
    for (size_t i = 0; i < memory->shard_count; i++)
        pthread_mutex_init(&memory->shards[i].lock, NULL);
    return memory;
}

void store_memory_destroy(struct store_memory *memory)
{
    if (!memory)
        return;
    for (struct shard *shard = memory->shards; shard < memory->shards + memory->shard_count; shard++) {
        for (size_t i = 0; i < shard->partitions.capacity; i++)
            if (map_at(&shard->partitions, i))
                partition_free(map_at(&shard->partitions, i));
        map_free(&shard->partitions);
        pthread_mutex_destroy(&shard->lock);
    }
    free(memory);
}

static struct map_key key_of(const struct charge *charge)
{
    return map_key_with_hash(charge->bucket.name, charge->hash);
}

static struct partition *partition_of(struct store_memory *memory, const struct charge *charge)
{
    return shard_partition(shard_of(memory, charge->hash), charge->limit->identity.bytes,
                           charge->limit->algorithm);
}

static struct record record_of(const struct counter_bucket *bucket)
{
    return bucket ? (struct record){bucket->at, bucket->used, bucket->extra, bucket->blocked}
                  : (struct record){0};
}

/* One call under way, with its shards locked. */
struct locked_call {
    struct store_memory *memory;
    struct rule_cache *rules;
    const struct store_call *call;
    int64_t now;
    bool repeats; /* two charges may share a bucket */
};

/* Only a charge that may take a slot, or start a block, makes an absent bucket. */
static struct slots_bucket *find_slots(const struct locked_call *locked, struct partition *partition,
                                       const struct charge *charge, bool *crowded_out)
{
    struct slots_bucket *bucket = map_find(&partition->buckets, key_of(charge));
    bool needed =
        charge->action == CHARGE_TAKE || charge->action == CHARGE_FORCE || charge->action == CHARGE_ASSIGN;
    if (!bucket && needed)
        bucket = partition_add(partition, key_of(charge), locked->memory->bound, locked->now);
    *crowded_out = !bucket && needed;
    return bucket;
}

static bool shares_bucket(const struct charge *earlier, const struct charge *charge)
{
    return charge_gates(earlier) &&
           memcmp(earlier->bucket.name, charge->bucket.name, sizeof charge->bucket.name) == 0;
}

/* A counter's step, with its ledger if it has one. `reserved` gets the ledger's total afterwards; when it is
 * NULL, the step is a trial and reserves nothing. */
static struct step_result step_counter(const struct locked_call *locked, struct partition *partition,
                                       const struct charge *charge, struct rule *rule, struct record *record,
                                       enum admission admission, struct record *reserved)
{
    if (!rule->source.has_ledger) {
        struct step step = {.action = charge->action, .cost = {rule->cost, rule->cost_fraction, 0}};
        return counter_step(rule, &step, record, admission, locked->now);
    }
    struct ledger none = {0}, *ledger = map_find(&partition->ledgers, key_of(charge));
    if (!ledger && reserved && charge->action == CHARGE_RESERVE)
        ledger = map_add(&partition->ledgers, key_of(charge), sizeof *ledger);
    struct step_result result = ledger_step(ledger ? ledger : &none, charge, rule, record, admission,
                                            locked->now, ledger && reserved);
    if (ledger && reserved)
        *reserved = ledger->total;
    if (ledger && !ledger->reservations.count)
        partition_drop_ledger(partition, ledger);
    return result;
}

/* Whether a gate has room after the gates before it have taken theirs. It charges nothing. */
static bool gate_has_room(const struct locked_call *locked, const struct charge *charge)
{
    struct partition *partition = partition_of(locked->memory, charge);
    if (!partition)
        return true;
    const struct charge *first = locked->repeats ? locked->call->charges : charge;
    if (partition->algorithm == ALGORITHM_CONCURRENCY) {
        bool crowded_out;
        struct slots_bucket *bucket = find_slots(locked, partition, charge, &crowded_out);
        int64_t pending = 0;
        for (const struct charge *earlier = first; earlier < charge; earlier++)
            pending += shares_bucket(earlier, charge) && charge_takes_slot(earlier);
        return !crowded_out &&
               slots_have_room(rule_of(locked->rules, charge), bucket ? &bucket->slots : &(struct slots){0},
                               pending, locked->now);
    }
    struct record record = record_of(map_find(&partition->buckets, key_of(charge)));
    for (const struct charge *earlier = first; earlier < charge; earlier++)
        if (shares_bucket(earlier, charge))
            step_counter(locked, partition, earlier, rule_of(locked->rules, earlier), &record, ADMITTED,
                         NULL);
    return step_counter(locked, partition, charge, rule_of(locked->rules, charge), &record, ADMITTED, NULL)
        .had_room;
}

static void charge_slots(const struct locked_call *locked, struct partition *partition, struct charge *charge,
                         enum admission admission)
{
    bool crowded_out;
    struct slots_bucket *bucket = find_slots(locked, partition, charge, &crowded_out);
    struct slots absent = {0}, *slots = bucket ? &bucket->slots : &absent;
    bool journaled = bucket && locked->memory->journaled;
    bool was_job = journaled && charge->limit->job && charge->action == CHARGE_RELEASE &&
                   slots_job_end(slots, &charge->slot);
    int64_t was_blocked_until = slots->blocked_until;
    slots_step(rule_of(locked->rules, charge), slots, charge, crowded_out ? REFUSED_HERE : admission,
               locked->now);
    if (journaled)
        journal_note_slots(partition, charge, slots, was_job, was_blocked_until);
    map_free(&absent.holders);
}

static void charge_counter(const struct locked_call *locked, struct partition *partition,
                           struct charge *charge, enum admission admission)
{
    struct rule *rule = rule_of(locked->rules, charge);
    struct counter_bucket *bucket = map_find(&partition->buckets, key_of(charge));
    struct record record = record_of(bucket), reserved = {0};
    struct step_result result = step_counter(locked, partition, charge, rule, &record, admission, &reserved);
    int64_t expires = result.changed ? counter_expiry(rule, &record) : 0;
    bool journaled = locked->memory->journaled;
    if (journaled && (bucket ? result.changed && !bucket->unsaved : expires != 0))
        journal_note_counter(partition, key_of(charge), bucket, locked->memory->bound);
    if (expires && !bucket) {
        bucket = partition_add(partition, key_of(charge), locked->memory->bound, locked->now);
        if (!bucket)
            return;
    }
    if (expires)
        *bucket = (struct counter_bucket){bucket->key,       record.at,      record.used, record.extra,
                                          (uint64_t)expires, record.blocked, false,       journaled};
    if (bucket && (charge_takes(charge) || charge->action == CHARGE_CHECK))
        bucket->refused = !result.had_room;
    if (bucket && result.changed && !expires)
        map_remove(&partition->buckets, bucket);
    rule_report(rule, &record, &reserved, result.had_room, locked->now, charge);
}

static void charge_all(const struct locked_call *locked, bool fallback)
{
    const struct store_call *call = locked->call;
    const struct charge *refuser = NULL;
    for (size_t i = 0; call->count > 1 && i < call->count && !refuser; i++)
        if (charge_gates(&call->charges[i]) && !gate_has_room(locked, &call->charges[i]))
            refuser = &call->charges[i];

    size_t cursor = 0;
    for (struct charge *charge; (charge = call_next(call, &cursor));) {
        bool fails_closed = charge->limit->fail_closed && !charge->limit->shadow;
        if (fallback && (fails_closed || (charge->action == CHARGE_REFUND && !charge->local)))
            continue;
        struct partition *partition = partition_of(locked->memory, charge);
        enum admission admission = !refuser ? ADMITTED : charge == refuser ? REFUSED_HERE : REFUSED;
        if (partition && partition->algorithm == ALGORITHM_CONCURRENCY)
            charge_slots(locked, partition, charge, admission);
        else if (partition)
            charge_counter(locked, partition, charge, admission);
        charge->state.local = fallback && charge->state.counted;
    }
}

void memory_charge(struct store_memory *memory, struct rule_cache *rules, const struct store_call *call,
                   bool fallback, store_clock *clock)
{
    struct locked_call locked = {.memory = memory, .rules = rules, .call = call};
    if (fallback)
        atomic_store_explicit(&memory->was_fallback, true, memory_order_relaxed);
    uint64_t shards = 0;
    for (size_t i = 0; i < call->count; i++) {
        struct charge *charge = &call->charges[i];
        charge->hash = map_key_of(charge->bucket.name).hash;
        shards |= UINT64_C(1) << (shard_of(memory, charge->hash) - memory->shards);
        locked.repeats |= i > 0 && charge->limit->index <= charge[-1].limit->index;
    }
    /* Always in rising order, so that two calls cannot wait for each other. */
    for (uint64_t rest = shards; rest; rest &= rest - 1)
        pthread_mutex_lock(&memory->shards[__builtin_ctzll(rest)].lock);
    locked.now = clock();
    charge_all(&locked, fallback);
    for (uint64_t rest = shards; rest; rest &= rest - 1)
        pthread_mutex_unlock(&memory->shards[__builtin_ctzll(rest)].lock);
}

bool memory_was_fallback(struct store_memory *memory)
{
    return atomic_load_explicit(&memory->was_fallback, memory_order_relaxed);
}

/* Returns how many bytes it freed. */
static size_t sweep_shard(struct shard *shard, int64_t now)
{
    size_t freed = 0;
    pthread_mutex_lock(&shard->lock);
    for (size_t index = 0; index < shard->partitions.capacity;) {
        struct partition *partition = map_at(&shard->partitions, index);
        if (partition) {
            partition_sweep(partition, now);
            freed += map_shrink(&partition->buckets);
        }
        if (partition && !partition->buckets.count && !partition->ledgers.count &&
            !partition_is_unsaved(partition)) {
            partition_free(partition);
            map_remove(&shard->partitions, partition);
        } else {
            index++;
        }
    }
    pthread_mutex_unlock(&shard->lock);
    return freed;
}

void memory_sweep(struct store_memory *memory, int64_t now)
{
    size_t freed = 0, round = atomic_fetch_add(&memory->sweeps, 1) % MEMORY_SWEEP_ROUNDS;
    for (size_t i = round; i < memory->shard_count; i += MEMORY_SWEEP_ROUNDS)
        freed += sweep_shard(&memory->shards[i], now);
    if (freed >= TRIM_AFTER)
        malloc_trim(0);
}

static void submit(struct store *store, struct store_call *call)
{
    struct chain *chain = ((struct stage *)store)->chain;
    memory_charge(chain->memory, &chain->rules, call, false, chain->clock);
    if (!chain->sweep.loop && ++chain->calls % CALLS_A_SWEEP == 0)
        memory_sweep(chain->memory, chain->clock());
    if (call->may_finish_at_once)
        call_finish(call);
    else
        call_finish_later(chain, call);
}

const struct stage_type memory_stage = {sizeof(struct stage), .submit = submit};
