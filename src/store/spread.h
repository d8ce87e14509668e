/* A call that one script run cannot take, because its charges lie in several Cluster slots or are too many.
 * It goes as parts, in two rounds: the first looks for room, and the second charges if all had some. Others
 * may take the room in between; that costs the parts which were charged, and never admits too much. */
#pragma once

#include "batcher.h"

/* How a spread call reaches its store. */
struct spread_owner {
    struct batcher *batcher;

    /* Has the part's `done` called, from the loop. */
    void (*send)(struct spread_owner *owner, struct store_call *part, unsigned slot);

    /* Gives back a slot that a part took for a call that another part refused. */
    void (*release)(struct spread_owner *owner, const struct charge *charge);
    void (*finished)(struct spread_owner *owner, struct store_call *call);
};

/* False when memory is out, and then `finished` does not come. */
MUST_USE bool spread_start(struct spread_owner *owner, struct store_call *call);
