/* What a request still owes once it is on its way: charges that its answer decides (`counts`), slots to free
 * or to hand to a job, and jobs that its answer shows to have ended. The answer is watched as it streams by.
 * A settlement and its charges live in the facts' arena; settlement_close frees what it holds besides. */
#pragma once

#include "catraca/policy/mcp.h"

struct settlement;

/* `*settlement` is NULL, and stays so when nothing can be owed, which takes next to no time to find out.
 * The decision is borrowed, and owes only if it is allowed. Open before charging it, so that running out of
 * memory (false) cannot strand a slot. */
MUST_USE bool settlement_open(struct settlement **settlement, const struct config *config,
                              struct facts *facts, struct decision *decision);

/* The same for a further decision on an MCP request: on one `call`, or (NULL) on the rest of its batch. */
MUST_USE bool settlement_add(struct settlement **settlement, struct arena *arena, struct decision *decision,
                             const struct mcp_message *call);

/* The answer will hold the responses to `batch`, and is read as such. */
void settlement_expect_mcp(struct settlement *settlement, const struct mcp_batch *batch);

/* No byte of the request reached an upstream, so it started no job. Call it before settlement_at_end. */
void settlement_cancel(struct settlement *settlement);

/* Whether the upstream must be asked for a whole, uncompressed body. */
bool settlement_reads_body(const struct settlement *settlement);

/* Whether the answer must still be read if the client leaves now. */
bool settlement_awaits_answer(const struct settlement *settlement);

/* The charges that the answer's head decides. The gateway holds the head until they are made, then calls
 * settlement_charged, so that the decision's quota headers show them. */
size_t settlement_at_head(struct settlement *settlement, const struct http_response *response,
                          struct charge **charges);
void settlement_charged(struct settlement *settlement);

void settlement_read(struct settlement *settlement, slice body);

/* All that is left to charge. Called once, however the request ended: with or without a head, or all of the
 * body. The gateway holds the answer's last bytes until they are made. */
size_t settlement_at_end(struct settlement *settlement, struct charge **charges);

void settlement_close(struct settlement *settlement);

/* Makes `decision` show what a later charge found, if it has that charge's bucket. */
void settlement_show(struct decision *decision, const struct charge *later);

bool charges_share_bucket(const struct charge *a, const struct charge *b);
