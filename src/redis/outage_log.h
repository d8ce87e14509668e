/* What the log says of one Redis. Every client of a URL in this process shares one record, so that each thing
 * is said once, whatever the number of workers. Each client embeds its own view of it. */
#pragma once

#include "protocol.h"

struct outage_log {
    struct outage_record *record;
    bool away; /* as this client sees it */
};

MUST_USE bool outage_log_join(struct outage_log *outage, const struct redis_url *url);
void outage_log_leave(struct outage_log *outage);

/* Both may be repeated. The outage ends when its last client says so. */
void outage_log_begin(struct outage_log *outage, const struct node_address *node, const char *reason);
void outage_log_end(struct outage_log *outage);

/* Calls went unanswered although Redis is there. Said at most once a minute. */
void outage_log_note_losses(struct outage_log *outage, const char *reason);

/* Warns, once, if this answer to INFO shows that keys can be evicted. */
void outage_log_check_eviction(struct outage_log *outage, const char *info);
