/* A Content-Type, a line break, and a body. A member has one spelling, and where jansson finds it as a
 * string, so do we, unless we refuse the body. */
#include "fuzz.h"

#include "catraca/match/facts.h"

#include <jansson.h>

static slice member(struct facts *facts, slice name, struct fact *fact)
{
    require(fact_parse(name, fact));
    slice value = facts_get(facts, fact, NULL);
    require(slice_equal(fact_normalize(fact, value, facts->arena), value));
    return value;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct http_request request = {.headers.arena = &arena};
    struct facts facts = {.arena = &arena, .request = &request, .body = {(const char *)data, size}};
    http_headers_add(&request.headers, SLICE("Content-Type"), slice_cut(&facts.body, '\n'));

    struct fact fact;
    slice user = member(&facts, SLICE("body.user"), &fact);
    json_t *json =
        facts.fault || !facts.body.length ? NULL : json_loadb(facts.body.data, facts.body.length, 0, NULL);
    const char *expected = json_string_value(json_object_get(json, "user"));
    require(!expected || slice_equal(user, fact_normalize(&fact, slice_of(expected), &arena)));
    json_decref(json);

    member(&facts, SLICE("body.login.user"), &fact);
    require(facts.fault != FACTS_NO_MEMORY && !facts.wants_body);
    arena_free(&arena);
    return 0;
}
