#include "support/conf.h"
#include "support/testing.h"

static const struct template_values values = {.name = SLICE_INIT("read"),
                                              .limit = 300,
                                              .burst = 60,
                                              .window = 61,
                                              .count = 2,
                                              .remaining = 0,
                                              .reset = -1,
                                              .retry_after = 7,
                                              .status = 429};

static void check(const char *text, enum template_context context, const char *expected)
{
    struct sample sample;
    struct facts *facts = sample_make(&sample, "GET /?q=a%0D%0A%22<%26%5Cé&n=7");
    struct template template = {0};
    slice unknown;
    assert_true(template_add(&template, &sample.arena, slice_of(text), context, &unknown));
    assert_slice_equal(template_render(&template, facts, &values, &sample.arena), expected);
    sample_free(&sample);
}

static void placeholders_are_filled_in(void **state)
{
    (void)state;
    check("{name} {limit} {burst} {window} {count} {remaining} {retry_after} {status} {status_text}",
          TEMPLATE_TEXT, "read 300 60 61 2 0 7 429 Too Many Requests");
    check("{method} from {address}", TEMPLATE_TEXT, "GET from 192.0.2.1");
    check("[{reset}{reason}{header.absent}]", TEMPLATE_TEXT, "[]");
    check("", TEMPLATE_TEXT, "");
}

static void other_braces_are_text(void **state)
{
    (void)state;
    check("{{limit}} {} { limit } p{color:red} {limit", TEMPLATE_TEXT,
          "{limit} {} { limit } p{color:red} {limit");
    check("{\"a\":{\"b\":{limit}}}", TEMPLATE_TEXT, "{\"a\":{\"b\":300}}");
}

static void a_value_is_escaped_for_where_it_lands(void **state)
{
    (void)state;
    check("{query.q}", TEMPLATE_JSON, "\"a\\r\\n\\\"<&\\\\é\"");
    check("\"{query.q}", TEMPLATE_JSON, "\"\\\"a\\r\\n\\\"<&\\\\é\"");
    check("<b>{query.q}", TEMPLATE_MARKUP, "<b>a\r\n&#x22;&#x3C;&#x26;\\é");
    check("\"{query.q}", TEMPLATE_HEADER, "\"a%0D%0A\"<&\\%C3%A9");
    check("\"{query.q}", TEMPLATE_LABEL, "%22a%0D%0A%22<&%5C%C3%A9");
}

static void a_lone_placeholder_keeps_its_type(void **state)
{
    (void)state;
    check("{limit}", TEMPLATE_JSON, "300");
    check("{limit} ", TEMPLATE_JSON, "\"300 \"");
    check("{query.n}", TEMPLATE_JSON, "\"7\"");
    check("{reset}", TEMPLATE_JSON, "null");
    check("{caller.user}", TEMPLATE_JSON, "null");
}

static void an_unknown_placeholder_is_named(void **state)
{
    (void)state;
    struct arena arena = {0};
    slice unknown;
    assert_false(
        template_add(&(struct template){0}, &arena, SLICE("in {retry-after} s"), TEMPLATE_JSON, &unknown));
    assert_slice_equal(unknown, "retry-after");
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(placeholders_are_filled_in),
        cmocka_unit_test(other_braces_are_text),
        cmocka_unit_test(a_value_is_escaped_for_where_it_lands),
        cmocka_unit_test(a_lone_placeholder_keeps_its_type),
        cmocka_unit_test(an_unknown_placeholder_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
