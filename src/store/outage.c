#include "outage.h"

#include "catraca/base/clock.h"

void outage_enter(struct outage *outage, bool fallback_local)
{
    /* The gate is for a store that comes and goes. */
    if (atomic_fetch_add(&outage->workers, 1) == 0 && log_gate_pass(&outage->warning, 10 * SECOND))
        log_warn("the store is not counting: fail-open limits %s, and fail-closed ones answer 503",
                 fallback_local ? "count in this node's memory" : "let requests pass uncounted");
}

void outage_leave(struct outage *outage)
{
    atomic_fetch_sub(&outage->workers, 1);
}
