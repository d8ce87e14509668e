/* Messages that are only text are passed over without making tokens. That needs more of a body at once than a
 * byte, so a body that is read byte by byte shows what must be found. */
#include "catraca/policy/llm.h"

#include "support/conf.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>

enum { MARGIN = 64 }; /* at the end of a piece, where nothing is passed over */

static unsigned seed = 1;

static size_t below(size_t bound)
{
    return (size_t)rand_r(&seed) % bound;
}

/* One of the words, which are separated by spaces. */
static slice pick(const char *words)
{
    size_t count = 1;
    for (const char *at = words; (at = strchr(at, ' ')); at++)
        count++;
    slice rest = slice_of(words);
    for (size_t skipped = below(count); skipped; skipped--)
        slice_cut(&rest, ' ');
    return slice_cut(&rest, ' ');
}

/* Now and then, in one of the other spellings that some decoder takes for it. */
static void add_name(struct buffer *out, slice name)
{
    size_t odd = below(4 * name.length);
    buffer_add(out, SLICE("\""));
    for (size_t i = 0; i < name.length; i++) {
        char c = name.data[i];
        if (i != odd)
            buffer_add_format(out, "%c", c);
        else if (c == 's' && below(2))
            buffer_add(out, SLICE("\u017F"));
        else if (c >= 'a' && below(2))
            buffer_add_format(out, "%c", c - 'a' + 'A');
        else
            buffer_add_format(out, "\\u%04x", c);
    }
    if (!below(20))
        buffer_add(out, below(2) ? SLICE("\\u0000more") : SLICE("\0more"));
    buffer_add(out, below(8) ? SLICE("\":") : SLICE("\" : "));
}

struct api {
    const char *head, *list;
    const char *containers, *leaves; /* names */
};

static void add_list(struct buffer *out, const struct api *api, size_t depth);

static void add_object(struct buffer *out, const struct api *api, size_t depth)
{
    buffer_add(out, SLICE("{"));
    for (size_t count = below(4); count--;) {
        bool nests = depth && below(2);
        add_name(out, pick(!below(3) ? "role text other" : nests ? api->containers : api->leaves));
        if (!nests)
            buffer_add(out, pick("null 12 \"text\" \"image/png\" \"document\" \"mcp\" \"]}\\\"{\\\\\""));
        else if (below(2))
            add_object(out, api, depth - 1);
        else
            add_list(out, api, depth - 1);
        buffer_add(out, count ? SLICE(",") : SLICE(""));
    }
    buffer_add(out, SLICE("}"));
}

static void add_list(struct buffer *out, const struct api *api, size_t depth)
{
    buffer_add(out, SLICE("["));
    for (size_t count = below(4); count--;) {
        if (below(8))
            add_object(out, api, depth);
        else
            buffer_add(out, pick("\"words\" 1 [] [{}]"));
        buffer_add(out, count ? SLICE(", ") : SLICE(""));
    }
    buffer_add(out, SLICE("]"));
}

static void describe(struct buffer *out, const char *head, slice body, size_t piece)
{
    struct sample sample;
    sample_make(&sample, head);
    sample_read_body(&sample, body, piece, false);
    const struct llm_request *request = sample.facts.llm;
    buffer_add_format(out, "%d %d %d", request->fault, sample.facts.body->fault, request->prompt.has_unseen);
    if (!sample.facts.body->fault)
        buffer_add_format(out, ", %ld bytes, %ld images, %ld extra, tools %d, %ld output",
                          (long)request->prompt.bytes, (long)request->prompt.images,
                          (long)request->prompt.extra, request->prompt.has_provider_tools,
                          (long)request->max_output);
    sample_free(&sample);
}

static void a_prompt_reserves_the_same_in_pieces_of_any_size(void **state)
{
    (void)state;
    static const struct api apis[] = {
        {"POST /v1/chat/completions", "messages", "content content image_url",
         "url image_url audio file type"},
        {"POST /v1/responses", "input", "content output tools", "type type image_url file_id id"},
        {"POST /v1/messages", "messages", "content content source tool definition",
         "type media_type data url"},
        {"POST /m:generateContent", "contents", "parts functionResponse inlineData inline_data",
         "data mimeType fileData"},
        {"POST /v1beta/interactions", "input", "content result", "type mime_type data uri"},
        {"POST /api/chat", "messages", "images", "images content"},
    };
    for (size_t round = 0; round < 12000; round++) {
        const struct api *api = &apis[round % COUNT_OF(apis)];
        struct buffer body = {0}, expected = {0}, found = {0};
        buffer_add_format(&body, "{\"%s\":", api->list);
        add_list(&body, api, 4);
        buffer_add(&body, SLICE(",\"max_tokens\":7}"));
        if (!below(4))
            body.data[below(body.end)] = pick("\" \\ { } [ ] , : / ' a \t \v").data[0];
        buffer_add_format(&body, "%*s", MARGIN, "");
        slice text = buffer_contents(&body);
        describe(&expected, api->head, text, 1);
        describe(&found, api->head, text, below(2) ? text.length : 1 + below(text.length + 1));
        if (!slice_equal(buffer_contents(&expected), buffer_contents(&found)))
            fail_msg("%.*s: %.*s, not %.*s", SLICE_ARGS(text), SLICE_ARGS(buffer_contents(&found)),
                     SLICE_ARGS(buffer_contents(&expected)));
        buffer_free(&body);
        buffer_free(&expected);
        buffer_free(&found);
    }
}

static void elements_are_passed_over_until_one_has_a_name_that_is_wanted(void **state)
{
    (void)state;
    struct json_sieve sieve = {0};
    json_sieve_add(&sieve, SLICE("content"), JSON_ENTERED);
    json_sieve_add(&sieve, SLICE("file"), JSON_WANTED);
    char storage[256];
    snprintf(storage, sizeof storage, "%s%*s",
             "[{\"role\":\"file\"}, 1, {\"input\":{\"file\":1}}, {\"content\":[{\"FILE\":1}]}, {}]", MARGIN,
             "");
    slice text = slice_of(storage);
    struct json_reader reader = json_reader_of(text, SIZE_MAX);
    struct json_token token;
    assert_true(json_reader_next(&reader, &token));
    json_reader_sift(&reader, &sieve);
    assert_true(json_reader_next(&reader, &token));
    assert_int_equal(token.offset, slice_before(text, SLICE("{\"content\"")).length);
    while (json_reader_next(&reader, &token))
        continue;
    assert_false(reader.malformed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prompt_reserves_the_same_in_pieces_of_any_size),
        cmocka_unit_test(elements_are_passed_over_until_one_has_a_name_that_is_wanted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
