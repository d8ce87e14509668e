/* The memory store's atomic steps, each on one bucket. steps.lua holds the same steps for Redis, and a
 * differential test keeps the two equal: change both or neither. */
#pragma once

#include "map.h"
#include "rule.h"

struct step_result {
    bool had_room;
    bool changed; /* the record must be kept; otherwise the earlier one says the same */
};

/* GCRA and the windows. */
struct step_result counter_step(struct rule *rule, struct record *record, enum admission admission,
                                int64_t now);

/* When a counter's record comes to say no more than an absent one. */
int64_t counter_expiry(const struct rule *rule, const struct record *record);

/* The slots of one concurrency bucket. It owns its map; zeroed, it is empty and ready. */
struct slots {
    struct map holders;
    int64_t earliest, latest; /* no hold ends outside these */
    int64_t blocked_until;
};

/* Lets go of the holds and the block that have ended. */
void slots_expire(struct slots *slots, int64_t now);

/* Whether a step would find room, were `pending` more slots held. */
bool slots_have_room(const struct rule *rule, struct slots *slots, int64_t pending, int64_t now);

/* Sets the charge's state. It stays uncounted when memory is out. */
void slots_step(struct rule *rule, struct slots *slots, struct charge *charge, enum admission admission,
                int64_t now);
