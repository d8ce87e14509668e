/* `when` and `unless`: any of several maps, all of whose entries must hold. */
#pragma once

#include "catraca/match/pattern.h"

struct condition;

/* On true, `matched` (which may be NULL) is set to the path pattern that matched, if there was one.
 * Body facts are asked for last, so a body is wanted only when the answer turns on it. */
bool condition_holds(const struct condition *condition, struct facts *facts, const struct pattern **matched);
