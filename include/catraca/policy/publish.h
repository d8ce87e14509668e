/* `publish_limits`: tells a caller its limits inside the upstream's own JSON answer. */
#pragma once

#include "catraca/config/config.h"
#include "catraca/policy/rewriter.h"

enum { PUBLISH_MAX_BODY = 1024 * 1024 }; /* a longer answer passes unchanged */

/* Lives in the facts' arena. NULL when memory is out. */
MUST_USE struct rewriter *publish_create(const struct config *config, struct facts *facts, slice member);
