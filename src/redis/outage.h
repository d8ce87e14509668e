/* What the log says of one Redis. Every client of a URL in this process shares one record, so that each thing
 * is said once, whatever the number of workers. Each client embeds its own view of it. */
#pragma once

#include "protocol.h"

struct outage {
    struct outage_record *record;
    bool away; /* as this client sees it */
};

MUST_USE bool outage_join(struct outage *outage, const struct redis_url *url);
void outage_leave(struct outage *outage);

/* Both may be repeated. The outage ends when its last client says so. */
void outage_begin(struct outage *outage, const struct node_address *node, const char *reason);
void outage_end(struct outage *outage);

/* Calls went unanswered although Redis is there. Said at most once a minute. */
void outage_note_losses(struct outage *outage, const char *reason);

/* Warns, once, if this answer to INFO shows that keys can be evicted. */
void outage_check_eviction(struct outage *outage, const char *info);
