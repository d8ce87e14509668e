#include "catraca/policy/body_scan.h"

#include "catraca/match/body.h"

struct body_scan {
    struct json_reader reader;
    struct body_search search;
    struct body_values *whole; /* of the body; each message of an MCP batch has its own */
    struct mcp_parser *mcp;    /* or NULL */
    struct llm_request *llm;   /* or NULL */
    size_t length;
    bool starved;
};

struct body_scan *body_scan_create(const struct config *config, const struct facts *facts, bool is_mcp)
{
    struct arena *arena = facts->arena;
    const struct http_headers *headers = &facts->request->headers;
    struct body_scan *scan = arena_take(arena, sizeof *scan);
    if (!scan || !body_search_init(&scan->search, &config->body_names, headers, arena))
        return NULL;
    json_reader_init(&scan->reader, 0, BODY_MAX_VALUE);
    scan->whole = scan->search.found;
    scan->length = 0;
    scan->starved = false;
    scan->mcp = is_mcp ? arena_take(arena, sizeof *scan->mcp) : NULL;
    scan->llm = config->counts_llm ? arena_take(arena, sizeof *scan->llm) : NULL;
    if (scan->mcp)
        mcp_parser_init(scan->mcp, headers, arena);
    if (scan->llm)
        llm_request_init(scan->llm, facts);
    return (is_mcp && !scan->mcp) || (config->counts_llm && !scan->llm) ? NULL : scan;
}

static void take_for_mcp(struct body_scan *scan, const struct json_token *token)
{
    struct mcp_batch *batch = &scan->mcp->batch;
    size_t count = batch->count;
    mcp_parser_take(scan->mcp, token);
    scan->search.base = batch->is_array;
    if (batch->count == count)
        return;
    if (batch->is_array) {
        scan->starved |= !body_search_restart(&scan->search);
        scan->search.reach = 1;
    }
    batch->messages[count].body = scan->search.found;
}

static size_t greater(size_t a, size_t b)
{
    return a > b ? a : b;
}

FLATTEN static void read_json(struct body_scan *scan, slice piece, bool last)
{
    struct json_reader *reader = &scan->reader;
    if (reader->malformed && scan->search.looks != BODY_OBJECTS) /* nobody would read on */
        return;
    json_reader_feed(reader, piece, last);
    for (struct json_token token; json_reader_next(reader, &token);) {
        if (scan->mcp)
            take_for_mcp(scan, &token);
        if (scan->llm)
            llm_request_take(scan->llm, &token);
        if (token.depth <= scan->search.reach && (scan->search.looks == BODY_OBJECTS || scan->search.base))
            body_search_take(&scan->search, &token);
        size_t reach = greater(scan->search.reach, scan->mcp ? scan->mcp->walk.reach : 0);
        reader->reach = greater(reach, scan->llm ? scan->llm->walk.reach : 0);
        const struct json_sieve *sieve =
            scan->llm && reach < reader->depth ? llm_request_sieve(scan->llm, &token) : NULL;
        if (sieve)
            json_reader_sift(reader, sieve);
    }
}

void body_scan_read(struct body_scan *scan, slice piece)
{
    scan->length += piece.length;
    body_search_read(&scan->search, piece);
    read_json(scan, piece, false);
}

void body_scan_read_encoded(struct body_scan *scan, slice piece)
{
    body_search_read_encoded(&scan->search, piece);
}

struct mcp_batch *body_scan_finish(struct body_scan *scan, bool decoded, struct facts *facts)
{
    read_json(scan, SLICE(""), true);
    bool malformed = scan->reader.malformed || !decoded,
         starved = scan->starved || scan->reader.carried.failed;
    if (!scan->search.base)
        body_search_finish(&scan->search, malformed);
    if (starved || !decoded)
        scan->whole->fault = starved ? FACTS_NO_MEMORY : FACTS_BAD_BODY;
    if (scan->llm)
        llm_request_finish(scan->llm, scan->length, malformed, scan->whole->fault);
    if (scan->mcp)
        mcp_parser_finish(scan->mcp, scan->length, malformed);
    if (scan->mcp)
        scan->mcp->batch.is_empty = decoded && !scan->length;
    if (scan->mcp && (starved || !decoded))
        scan->mcp->batch.fault = starved ? MCP_NO_MEMORY : MCP_BAD_ENCODING;
    facts->body = scan->whole;
    facts->llm = scan->llm;
    facts->wants_body = false;
    body_scan_free(scan);
    return scan->mcp ? &scan->mcp->batch : NULL;
}

void body_scan_free(struct body_scan *scan)
{
    json_reader_free(&scan->reader);
    body_search_free(&scan->search);
}
