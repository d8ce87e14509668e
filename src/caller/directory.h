/* The node's verdicts, and its lookups under way, behind one lock. Warm requests do not come here: see
 * recent.h. Valid and invalid verdicts have separate bounds, so that guesses push out only each other. */
#pragma once

#include "verdict.h"

enum {
    DIRECTORY_VALID_BYTES = 64 << 20,
    DIRECTORY_INVALID_BYTES = 2 << 20,
};

/* The authority of this identity, with one more user. A new one is `size` bytes, zeroed past its start. */
MUST_USE struct authority *directory_enter(struct caller_directory *directory, const struct digest *identity,
                                           size_t size);

/* With its last user go its verdicts; then `clear`, unless it is NULL, frees the lookup's own state. */
void directory_leave(struct caller_directory *directory, struct authority *authority,
                     void (*clear)(struct authority *authority));

/* A new reference, or NULL. */
MUST_USE struct verdict *directory_find(struct caller_directory *directory, const struct verdict_key *key);

/* The credential whose digest starts with `id` has changed, and now ends at `expires`. */
void directory_change(struct caller_directory *directory, struct authority *authority,
                      const uint8_t id[static CALLER_ID_BYTES], int64_t expires);

/* All of the authority's invalid verdicts, and with `valid_too` the rest, need a lookup again. */
void directory_doubt(struct caller_directory *directory, struct authority *authority, bool valid_too);

/* One lookup, for all who wait on it, on any worker. */
struct flight {
    atomic_bool landed;
    struct verdict *verdict; /* once it has landed; NULL if there is none to go by */
    bool answered;           /* by the authority, rather than by an earlier verdict */

    /* The directory's. */
    struct verdict_key key;
    int64_t started_at;
    uint64_t changes;
    atomic_size_t references;
    LIST_ENTRY(flight) chain;
};

/* A reference to the key's flight, which may have landed. One who `leads` must land it. */
MUST_USE struct flight *directory_board(struct caller_directory *directory, const struct verdict_key *key,
                                        int64_t now, int64_t stale_for, bool *leads);

/* Takes over the verdict. With NULL, an earlier verdict younger than `stale_for` serves, and goes on serving
 * with no lookup for `retry_after`. */
void directory_land(struct caller_directory *directory, struct flight *flight, struct verdict *verdict,
                    int64_t stale_for, int64_t retry_after);

void flight_release(struct flight *flight);
