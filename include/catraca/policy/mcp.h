/* The JSON-RPC messages in an MCP request, and what the gateway says in place of those that it refuses.
 * Messages point into the body that was read. All else lives in the arena given, and is SLICE_NONE or NULL
 * when memory is out. */
#pragma once

#include "catraca/policy/decision.h"
#include "catraca/policy/rewriter.h"

enum {
    MCP_MAX_BODY = 4 * 1024 * 1024,
    MCP_MAX_MESSAGES = 100,
    MCP_MAX_ID = 256, /* bytes, as written */
};

struct mcp_message {
    slice text;
    slice id;      /* as written, or SLICE_NONE */
    slice id_text; /* decoded */
    slice tool;    /* the name in a `tools/call`, decoded; else SLICE_NONE */
    slice refusal; /* the reply's body, set by whoever refuses the call; else SLICE_NONE */
};

struct mcp_batch {
    struct mcp_message *messages;
    size_t count;
    bool is_array;
};

enum mcp_fault {
    MCP_FINE,
    MCP_BAD_ENCODING,
    MCP_BAD_JSON,
    MCP_BAD_MESSAGE,
    MCP_BAD_ID,
    MCP_BAD_CALL,
    MCP_AMBIGUOUS,
    MCP_NO_BATCHES,
    MCP_TOO_MANY,
    MCP_NO_MEMORY,
};

/* False if these headers could make an upstream decode the body as anything but JSON in UTF-8. */
bool mcp_is_plain(const struct http_headers *headers);

MUST_USE enum mcp_fault mcp_parse(struct mcp_batch *batch, slice body, struct arena *arena);

/* Whether a response with this id, as written, answers the message. */
bool mcp_message_has_id(const struct mcp_message *message, slice id);

/* The most messages that could ever pass together, from the decision on the first. */
int64_t mcp_largest_batch(const struct decision *first);

/* Makes a refusal of all but the first of `count` messages say when they would all fit. */
void mcp_wait_for_whole_batch(struct decision *rest, size_t count);

/* A lone call runs in the slots that its request already holds. Call it before `call` is charged. */
void mcp_share_slots(struct decision *call, const struct decision *request);

/* The JSON-RPC error for a fault, and its HTTP status. `largest` is told to a batch that has too many. */
MUST_USE slice mcp_fault_body(enum mcp_fault fault, int64_t largest, struct arena *arena);
int mcp_fault_status(enum mcp_fault fault);

/* Whether some refused call has an id, and so must be answered. */
bool mcp_owes_results(const struct mcp_batch *batch);

/* An array of the messages that were not refused, byte for byte. */
MUST_USE slice mcp_remainder(const struct mcp_batch *batch, struct arena *arena);

/* The gateway's own answer: a result for each refused call that has an id. */
MUST_USE slice mcp_refusals(const struct mcp_batch *batch, struct arena *arena);

/* Merges those results into the upstream's answer to the remainder. It borrows `batch`. */
MUST_USE struct rewriter *mcp_merge_create(const struct mcp_batch *batch, struct arena *arena);
