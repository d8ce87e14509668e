/* From a name to a connected socket: resolves, then tries each address in turn. */
#pragma once

#include "catraca/net/stream.h"
#include "resolver.h"

struct dial;

struct dial_result {
    int fd;            /* the receiver's to close; -1 on failure */
    int error;         /* an errno; 0 when the name did not resolve */
    struct host *host; /* NULL for a Unix socket */
    struct ip address;
};

/* `done` comes once, from the loop, and the dial is gone with it. The caller keeps the time: the timeout only
 * says how to share it among the addresses. NULL when memory is out. */
MUST_USE struct dial *dial_start(struct loop *loop, const struct stream_target *target,
                                 void (*done)(void *owner, const struct dial_result *result), void *owner);

/* Gives up on a peer that is too slow. */
void dial_cancel(struct dial *dial);
