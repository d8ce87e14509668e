#include "leases.h"

#include <stdlib.h>

struct lease {
    struct map_key key;
    struct bucket bucket;
    struct slot_name slot;
    int64_t renewed_at;

    /* What an errand needs of the limit, whose conf may go first. */
    struct digest identity;
    int64_t block_for;
    bool fail_closed;
};

/* A call that nobody waits for. */
struct errand {
    struct store_call call;
    struct charge charge;
    struct limit limit;
};

static void errand_done(struct store_call *call)
{
    free(CONTAINER_OF(call, struct errand, call));
}

static void send_errand(struct store *store, const struct lease *lease, enum charge_action action)
{
    struct errand *errand = malloc(sizeof *errand);
    if (!errand)
        return;
    errand->limit = (struct limit){.algorithm = ALGORITHM_CONCURRENCY,
                                   .identity = lease->identity,
                                   .block_for = lease->block_for,
                                   .fail_closed = lease->fail_closed};
    errand->charge = (struct charge){
        .limit = &errand->limit, .bucket = lease->bucket, .action = action, .cost = 1, .slot = lease->slot};
    errand->call = (struct store_call){.charges = &errand->charge, .count = 1, .done = errand_done};
    store_submit(store, &errand->call);
}

/* A request may hold slots of one name in several buckets. */
static struct map_key key_of(const struct charge *charge)
{
    uint8_t name[sizeof charge->slot.bytes];
    for (size_t i = 0; i < sizeof name; i++)
        name[i] = charge->slot.bytes[i] ^ charge->bucket.name[i];
    return map_key_of(name);
}

static struct lease lease_of(const struct charge *take, int64_t steady_now)
{
    return (struct lease){.key = key_of(take),
                          .bucket = take->bucket,
                          .slot = take->slot,
                          .renewed_at = steady_now,
                          .identity = take->limit->identity,
                          .block_for = take->limit->block_for,
                          .fail_closed = take->limit->fail_closed};
}

void leases_add(struct leases *leases, const struct charge *take, int64_t steady_now)
{
    struct lease lease = lease_of(take, steady_now), *place = map_find(&leases->held, lease.key);
    if (!place)
        place = map_add(&leases->held, lease.key, sizeof lease);
    if (place)
        *place = lease;
}

void leases_remove(struct leases *leases, const struct charge *charge)
{
    struct lease *lease = map_find(&leases->held, key_of(charge));
    if (lease)
        map_remove(&leases->held, lease);
}

/* A renewal takes the slot by force: the request is running, whatever a restarted Redis remembers. */
void leases_renew(struct leases *leases, struct store *store, int64_t steady_now)
{
    map_shrink(&leases->held);
    for (size_t index = 0; index < leases->held.capacity; index++) {
        struct lease *lease = map_at(&leases->held, index);
        if (lease && steady_now - lease->renewed_at >= LEASE_RENEWAL) {
            lease->renewed_at = steady_now;
            send_errand(store, lease, CHARGE_FORCE);
        }
    }
}

void leases_give_back(struct store *store, const struct charge *take)
{
    struct lease lease = lease_of(take, 0);
    send_errand(store, &lease, CHARGE_RELEASE);
}

void leases_free(struct leases *leases)
{
    map_free(&leases->held);
}
