#include "directory.h"

#include <stdlib.h>

enum { VERDICT_CHAINS = 1 << 16, FLIGHT_CHAINS = 1 << 12 };

/* Oldest first. */
struct shelf {
    TAILQ_HEAD(, verdict) verdicts;
    size_t bytes, max_bytes;
};

struct caller_directory {
    pthread_mutex_t lock;
    struct shelf valid, invalid;
    LIST_HEAD(, authority) authorities;
    LIST_HEAD(, flight) flights[FLIGHT_CHAINS];
    LIST_HEAD(, verdict) verdicts[VERDICT_CHAINS];
};

struct caller_directory *caller_directory_create(void)
{
    struct caller_directory *directory = calloc(1, sizeof *directory);
    if (!directory)
        return NULL;
    pthread_mutex_init(&directory->lock, NULL);
    TAILQ_INIT(&directory->valid.verdicts);
    TAILQ_INIT(&directory->invalid.verdicts);
    directory->valid.max_bytes = DIRECTORY_VALID_BYTES;
    directory->invalid.max_bytes = DIRECTORY_INVALID_BYTES;
    return directory;
}

void caller_directory_destroy(struct caller_directory *directory)
{
    if (!directory)
        return;
    pthread_mutex_destroy(&directory->lock);
    free(directory);
}

/* Of the id alone, which is all that a registry's change names. */
static uint64_t hash_of(const uint8_t *id)
{
    return digest_keyed_hash((slice){(const char *)id, CALLER_ID_BYTES});
}

static struct shelf *shelf_of(struct caller_directory *directory, const struct verdict *verdict)
{
    return verdict->valid ? &directory->valid : &directory->invalid;
}

static struct verdict *find(struct caller_directory *directory, const struct verdict_key *key)
{
    struct verdict *verdict;
    LIST_FOREACH (verdict, &directory->verdicts[hash_of(key->digest.bytes) % VERDICT_CHAINS], chain)
        if (verdict_is_for(verdict, key))
            break;
    return verdict;
}

static void retire(struct shelf *shelf, struct verdict *verdict)
{
    LIST_REMOVE(verdict, chain);
    TAILQ_REMOVE(&shelf->verdicts, verdict, order);
    shelf->bytes -= verdict->size;
    verdict->retired = true;
    verdict_release(verdict);
}

/* A verdict that was used since it was last passed over gets another round. */
static void make_room(struct shelf *shelf, size_t size)
{
    while (shelf->bytes && shelf->bytes + size > shelf->max_bytes) {
        struct verdict *oldest = TAILQ_FIRST(&shelf->verdicts);
        if (atomic_exchange(&oldest->used, false)) {
            TAILQ_REMOVE(&shelf->verdicts, oldest, order);
            TAILQ_INSERT_TAIL(&shelf->verdicts, oldest, order);
        } else {
            retire(shelf, oldest);
        }
    }
}

static void shelve(struct caller_directory *directory, struct verdict *verdict)
{
    struct verdict *earlier = find(directory, &verdict->key);
    if (earlier)
        retire(shelf_of(directory, earlier), earlier);
    struct shelf *shelf = shelf_of(directory, verdict);
    make_room(shelf, verdict->size);
    LIST_INSERT_HEAD(&directory->verdicts[hash_of(verdict->key.digest.bytes) % VERDICT_CHAINS], verdict,
                     chain);
    TAILQ_INSERT_TAIL(&shelf->verdicts, verdict, order);
    shelf->bytes += verdict->size;
}

struct authority *directory_enter(struct caller_directory *directory, const struct digest *identity,
                                  size_t size)
{
    pthread_mutex_lock(&directory->lock);
    struct authority *authority;
    LIST_FOREACH (authority, &directory->authorities, link)
        if (memcmp(&authority->identity, identity, sizeof *identity) == 0)
            break;
    if (!authority && (authority = calloc(1, size))) {
        pthread_mutex_init(&authority->lock, NULL);
        authority->identity = *identity;
        LIST_INSERT_HEAD(&directory->authorities, authority, link);
    }
    if (authority)
        authority->users++;
    pthread_mutex_unlock(&directory->lock);
    return authority;
}

static void retire_all(struct shelf *shelf, const struct authority *authority)
{
    for (struct verdict *verdict = TAILQ_FIRST(&shelf->verdicts), *next; verdict; verdict = next) {
        next = TAILQ_NEXT(verdict, order);
        if (verdict->key.authority == authority)
            retire(shelf, verdict);
    }
}

void directory_leave(struct caller_directory *directory, struct authority *authority,
                     void (*clear)(struct authority *authority))
{
    pthread_mutex_lock(&directory->lock);
    if (--authority->users == 0) {
        retire_all(&directory->valid, authority);
        retire_all(&directory->invalid, authority);
        LIST_REMOVE(authority, link);
        if (clear)
            clear(authority);
        pthread_mutex_destroy(&authority->lock);
        free(authority);
    }
    pthread_mutex_unlock(&directory->lock);
}

struct verdict *directory_find(struct caller_directory *directory, const struct verdict_key *key)
{
    pthread_mutex_lock(&directory->lock);
    struct verdict *verdict = find(directory, key);
    if (verdict)
        verdict_retain(verdict);
    pthread_mutex_unlock(&directory->lock);
    return verdict;
}

static void doubt(struct verdict *verdict)
{
    verdict->checked_at = verdict_confirmed_at(verdict);
    verdict->followed = false;
    verdict->fresh_until = 0;
}

void directory_change(struct caller_directory *directory, struct authority *authority,
                      const uint8_t id[static CALLER_ID_BYTES], int64_t expires)
{
    pthread_mutex_lock(&directory->lock);
    authority->changes++;
    struct verdict *verdict;
    LIST_FOREACH (verdict, &directory->verdicts[hash_of(id) % VERDICT_CHAINS], chain) {
        if (verdict->key.authority != authority ||
            memcmp(verdict->key.digest.bytes, id, CALLER_ID_BYTES) != 0)
            continue;
        doubt(verdict);
        if (verdict->valid)
            verdict->expires = expires;
    }
    pthread_mutex_unlock(&directory->lock);
}

static void doubt_all(struct shelf *shelf, const struct authority *authority)
{
    struct verdict *verdict;
    TAILQ_FOREACH (verdict, &shelf->verdicts, order)
        if (verdict->key.authority == authority)
            doubt(verdict);
}

void directory_doubt(struct caller_directory *directory, struct authority *authority, bool valid_too)
{
    pthread_mutex_lock(&directory->lock);
    authority->changes++;
    doubt_all(&directory->invalid, authority);
    if (valid_too)
        doubt_all(&directory->valid, authority);
    pthread_mutex_unlock(&directory->lock);
}

struct flight *directory_board(struct caller_directory *directory, const struct verdict_key *key, int64_t now,
                               int64_t stale_for, bool *leads)
{
    size_t chain = hash_of(key->digest.bytes) % FLIGHT_CHAINS;
    *leads = false;
    pthread_mutex_lock(&directory->lock);
    struct flight *flight;
    LIST_FOREACH (flight, &directory->flights[chain], chain)
        if (memcmp(&flight->key, key, sizeof *key) == 0)
            break;
    if (!flight && (flight = calloc(1, sizeof *flight))) {
        struct verdict *verdict = find(directory, key);
        if (verdict && verdict_is_fresh(verdict, now, stale_for)) {
            flight->verdict = verdict_retain(verdict);
            flight->landed = flight->answered = true;
        } else {
            flight->key = *key;
            flight->started_at = now;
            flight->changes = key->authority->changes;
            LIST_INSERT_HEAD(&directory->flights[chain], flight, chain);
            *leads = true;
        }
    }
    if (flight)
        flight->references++;
    pthread_mutex_unlock(&directory->lock);
    return flight;
}

static struct verdict *fall_back(struct verdict *verdict, int64_t stale_for, int64_t retry_after)
{
    if (!verdict || verdict->expires == REVOKED)
        return verdict;
    int64_t now = clock_steady(), left = stale_for - (now - verdict_confirmed_at(verdict));
    if (left <= 0 || verdict_has_expired(verdict))
        return NULL;
    if (verdict->valid)
        verdict->fresh_until = now + (left < retry_after ? left : retry_after);
    return verdict;
}

void directory_land(struct caller_directory *directory, struct flight *flight, struct verdict *verdict,
                    int64_t stale_for, int64_t retry_after)
{
    pthread_mutex_lock(&directory->lock);
    flight->answered = verdict;
    if (verdict) {
        verdict->key = flight->key;
        verdict->checked_at = flight->started_at;
        /* A change that was reported meanwhile may be newer than this answer. */
        if (flight->changes != flight->key.authority->changes) {
            verdict->followed = false;
            verdict->fresh_until = 0;
        }
        shelve(directory, verdict);
    } else {
        verdict = fall_back(find(directory, &flight->key), stale_for, retry_after);
    }
    flight->verdict = verdict ? verdict_retain(verdict) : NULL;
    LIST_REMOVE(flight, chain);
    flight->landed = true;
    pthread_mutex_unlock(&directory->lock);
}

void flight_release(struct flight *flight)
{
    if (--flight->references == 0) {
        verdict_release(flight->verdict);
        free(flight);
    }
}
