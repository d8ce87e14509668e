/* The input is header lines. A credential that is found has its kind's prefix, and is found again whatever
 * the letter case of the headers' names. */
#include "caller/credential.h"

#include "fuzz.h"

static const struct caller_kind kinds[] = {
    {.source = FROM_AUTHORIZATION, .source_name = SLICE_INIT("Bearer"), .prefix = SLICE_INIT("pt_")},
    {.source = FROM_BASIC},
    {.source = FROM_HEADER, .source_name = SLICE_INIT("X-Api-Key")},
    {.source = FROM_COOKIE, .source_name = SLICE_INIT("sid")},
};
static const struct config config = {.caller_kinds = kinds, .caller_kind_count = COUNT_OF(kinds)};

static struct caller_query find(slice lines, bool lower, struct arena *arena)
{
    struct http_headers headers = {.arena = arena};
    while (lines.length) {
        slice value = slice_cut(&lines, '\n'), name = arena_copy(arena, slice_cut(&value, ':'));
        for (size_t i = 0; lower && i < name.length; i++)
            ((char *)name.data)[i] = ascii_lower(name.data[i]);
        if (value.data)
            http_headers_add(&headers, name, slice_trim(value));
    }
    struct caller_query query = {.config = &config, .arena = arena};
    query.status = credential_find(&query, &headers);
    return query;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    slice lines = {(const char *)data, size};
    struct caller_query given = find(lines, false, &arena), lowered = find(lines, true, &arena);
    require(given.status == lowered.status && given.kind == lowered.kind);
    if (given.status == CALLER_NEW)
        require(given.credential.length && slice_starts_with(given.credential, given.kind->prefix) &&
                slice_equal(given.credential, lowered.credential));
    arena_free(&arena);
    return 0;
}
