/* The header by which a load balancer says whom a connection is from: PROXY protocol, versions 1 and 2. */
#pragma once

#include "catraca/base/ip.h"

enum { PROXY_MAX_HEADER = 4096 };

enum proxy_progress { PROXY_MORE, PROXY_DONE, PROXY_MALFORMED };

/* On PROXY_DONE, `length` is the header's. `source` is left alone when the header names nobody, as that of a
 * balancer's own health check does. */
enum proxy_progress proxy_parse(slice input, size_t *length, struct ip *source);
