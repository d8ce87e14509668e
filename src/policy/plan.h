/* The steps of decision_plan. Check `facts->fault` and `facts->wants_body` after each. */
#pragma once

#include "catraca/policy/decision.h"

/* Moves the decision to new arrays with `room` entries. False when memory is out. */
MUST_USE bool decision_reserve(struct decision *decision, size_t room, struct facts *facts);

/* Fills in an empty decision whose `occasion` and `preflight` are set. */
void plan_limits(struct decision *decision, const struct config *config, struct facts *facts, int64_t units);

/* Adds what the request would be charged under the method that it asks the upstream to take it for. */
void plan_method_override(struct decision *decision, const struct config *config, struct facts *facts);
