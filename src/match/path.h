/* A request's target as the segments that patterns match. */
#pragma once

#include "catraca/match/facts.h"

/* Sets the facts' `target`, `query` and `segments` from the request's target. */
MUST_USE enum facts_fault path_read(struct facts *facts);

/* Whether folded text is, or could be taken by some server to hold, a `.` or `..` segment. */
bool path_has_dot_segment(slice folded);
