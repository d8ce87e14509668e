/* A Content-Type, a line break, and a body. Its values and its reservation are the same in pieces of any
 * size. Where jansson finds a member as a string, so do we, unless we refuse the body; and a stream that it
 * sees asks for its usage. */
#include "../unit/support/edits.h"
#include "body_scan.h"

#include <jansson.h>

static bool has(const struct body_member *member, slice value)
{
    for (size_t i = 0; i < member->count; i++)
        if (slice_equal(member->values[i], value))
            return true;
    return false;
}

static void check_asks_for_usage(slice body, const struct llm_request *request, struct arena *arena)
{
    body = edited(body, &request->edits, arena);
    json_t *json = json_loadb(body.data, body.length, 0, NULL);
    require(json);
    json_t *asks = json_object_get(json_object_get(json, "stream_options"), "include_usage");
    require(!json_is_true(json_object_get(json, "stream")) || json_is_true(asks));
    json_decref(json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct scanned whole = {.request.headers.arena = &arena};
    slice body = {(const char *)data, size};
    http_headers_add(&whole.request.headers, SLICE("Content-Type"), slice_cut(&body, '\n'));
    struct scanned pieces = whole;
    scan(&whole, body, body.length, false, &arena);
    scan(&pieces, body, size % 7 + 1, false, &arena);

    const struct body_member *user = whole.facts.body->members, *again = pieces.facts.body->members;
    bool is_readable = !whole.facts.body->fault && !user->fault;
    require(is_readable == (!pieces.facts.body->fault && !again->fault));
    require(!is_readable || user->count == again->count);
    for (size_t i = 0; is_readable && i < user->count; i++)
        require(has(again, user->values[i]));
    struct llm_counting counting = {.input = LLM_WEIGHT_ONE, .bytes_per_token = LLM_WEIGHT_ONE};
    require(llm_request_estimate(whole.facts.llm, &counting) ==
            llm_request_estimate(pieces.facts.llm, &counting));

    json_t *json = is_readable && body.length && !memchr(body.data, 0, body.length)
                       ? json_loadb(body.data, body.length, 0, NULL)
                       : NULL;
    slice expected = slice_of(json_string_value(json_object_get(json, "user")));
    require(!expected.data || expected.length > BODY_MAX_VALUE / 8 ||
            has(user, fact_normalize(&(struct fact){.kind = FACT_BODY}, expected, &arena)));
    if (json && !pieces.facts.llm->fault)
        check_asks_for_usage(body, pieces.facts.llm, &arena);
    json_decref(json);
    arena_free(&arena);
    return 0;
}
