/* The slots that one worker's running requests hold. A slot lapses after LEASE_LENGTH, so that a gateway that
 * dies frees its own; until then they are renewed. Zeroed, there are none. */
#pragma once

#include "map.h"
#include "rule.h"

#define LEASE_RENEWAL (LEASE_LENGTH / 3)

struct leases {
    struct map held;
};

/* When memory is out, the slot merely lapses. */
void leases_add(struct leases *leases, const struct charge *take, int64_t steady_now);
void leases_remove(struct leases *leases, const struct charge *charge);

/* Submits a renewal for each lease that is due. */
void leases_renew(struct leases *leases, struct store *store, int64_t steady_now);

/* Submits the release of the slot that `take` took. Nothing of the charge is needed afterwards. */
void leases_give_back(struct store *store, const struct charge *take);

void leases_free(struct leases *leases);
