/* What `catraca explain` prints. */
#pragma once

#include "catraca/caller/callers.h"

/* Routes and plans the request of `facts`, whose caller is settled, and prints how it would fare. False when
 * memory is out. */
MUST_USE bool explanation_print(const struct config *config, struct facts *facts,
                                const struct caller_query *caller);
