/* What a lookup found out about one credential. Workers share verdicts by reference count: once the
 * directory has one, only its atomic members change. */
#pragma once

#include "credential.h"

#include <pthread.h>
#include <stdatomic.h>

#define NEVER INT64_MAX
#define REVOKED INT64_C(0)

/* An authority that reports its changes vouches for verdicts this long after it last did. */
#define VALID_GRACE (2 * SECOND)
#define INVALID_GRACE (500 * MILLISECOND)

/* Whoever gives verdicts: a registry, a key set, an endpoint. There is one for the whole node.
 * A lookup embeds it at the start of its own shared state. */
struct authority {
    _Atomic int64_t confirmed_at; /* every change made before then has reached the verdicts */
    _Atomic size_t users;         /* the workers' sources */
    pthread_mutex_t lock;         /* for the lookup's own state */

    /* The directory's. */
    struct digest identity;
    uint64_t changes;
    LIST_ENTRY(authority) link;
};

struct verdict_key {
    struct digest digest;
    const struct authority *authority;
    uint64_t kind; /* the start of its identity */
};

struct verdict {
    /* The directory's. */
    LIST_ENTRY(verdict) chain;
    TAILQ_ENTRY(verdict) order;
    atomic_size_t references;
    _Atomic int64_t checked_at;

    struct verdict_key key;
    _Atomic int64_t expires;     /* the credential's own end by the wall clock, NEVER or REVOKED */
    _Atomic int64_t fresh_until; /* it needs no lookup before then */
    atomic_bool followed;        /* the authority would report a change to it, and has not */
    atomic_bool retired;         /* it left the directory */
    atomic_bool used;            /* since the directory last made room */
    bool valid;

    uint32_t size, attribute_count;

    /* From here on, a request gets a copy. */
    _Alignas(struct attribute) char id[CALLER_ID_LENGTH + 1];
    struct attribute attributes[]; /* and then their text */
};

/* Each has one reference and never expires. NULL when memory is out. The attributes are copied. */
MUST_USE struct verdict *verdict_valid(const struct digest *named_by, const struct attribute *attributes,
                                       size_t count);
MUST_USE struct verdict *verdict_invalid(void);

struct verdict *verdict_retain(struct verdict *verdict);
void verdict_release(struct verdict *verdict);

static inline bool verdict_is_for(const struct verdict *verdict, const struct verdict_key *key)
{
    return memcmp(&verdict->key, key, sizeof *key) == 0;
}

bool verdict_has_expired(const struct verdict *verdict);

/* When it was last known to hold. */
int64_t verdict_confirmed_at(const struct verdict *verdict);

/* Whether it may answer without a lookup. */
bool verdict_is_fresh(const struct verdict *verdict, int64_t now, int64_t stale_for);

/* Copies the id and the attributes into the arena. */
MUST_USE bool verdict_identify(const struct verdict *verdict, struct arena *arena, struct identity *identity);
