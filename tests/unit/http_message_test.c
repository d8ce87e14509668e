/* Lists of headers, and the character classes of RFC 9110. */
#include "catraca/http/message.h"

#include "support/testing.h"

#include <ctype.h>

static void every_byte_is_classed_at_every_place_in_a_word(void **state)
{
    (void)state;
    for (int byte = 0; byte < 256; byte++) {
        bool in_token = byte && byte < 128 && (isalnum(byte) || strchr("!#$%&'*+-.^_`|~", byte));
        bool in_value = byte == '\t' || (byte >= ' ' && byte != 0x7f);
        for (size_t place = 0; place < 19; place++) {
            char text[19];
            memset(text, 'a', sizeof text);
            text[place] = (char)byte;
            assert_int_equal(http_is_token((slice){text, sizeof text}), in_token);
            memset(text, place % 2 ? 0xff : ' ', place);
            assert_int_equal(http_is_field_value((slice){text, sizeof text}), in_value);
        }
    }
    assert_false(http_is_token(SLICE("")));
    assert_true(http_is_field_value(SLICE_NONE));
}

static void names_are_recognised_in_every_spelling_that_a_server_merges(void **state)
{
    (void)state;
    assert_int_equal(http_field_of(SLICE("AUTHORIZATION")), HTTP_AUTHORIZATION);
    assert_int_equal(http_field_of(SLICE("X_Forwarded-FOR")), HTTP_X_FORWARDED_FOR);
    assert_int_equal(http_field_of(SLICE("x_catraca_anything_as_long_as_this")), HTTP_X_CATRACA);
    assert_int_equal(http_field_of(SLICE("X-RateLimit-Remaining")), HTTP_X_RATELIMIT);
    assert_int_equal(http_field_of(SLICE("X-Catracas")), HTTP_OTHER);
    assert_int_equal(http_field_of(SLICE("X-RateLimit-Remainings")), HTTP_OTHER);
    assert_int_equal(http_field_of(SLICE("Hose")), HTTP_OTHER);
    assert_int_equal(http_field_of(SLICE_NONE), HTTP_OTHER);
}

static void a_list_keeps_its_order_as_it_grows_and_shrinks(void **state)
{
    (void)state;
    struct arena arena = {0};
    struct http_headers headers = {.arena = &arena};
    for (int i = 0; i < 100; i++)
        http_headers_add(&headers, i % 2 ? SLICE("Cookie") : SLICE("A"), arena_format(&arena, "%d", i));
    http_headers_add(&headers, SLICE("Host"), SLICE("h"));
    assert_slice_equal(http_headers_get(&headers, HTTP_COOKIE), "1");
    assert_slice_equal(http_headers_find(&headers, SLICE("a")), "0");
    assert_true(headers.repeated & HTTP_FIELD(HTTP_COOKIE));
    assert_false(headers.repeated & HTTP_FIELD(HTTP_HOST));

    http_headers_remove_named(&headers, SLICE("a"));
    assert_int_equal(headers.count, 51);
    assert_slice_equal(headers.items[49].value, "99");
    assert_null(http_headers_find(&headers, SLICE("A")).data);

    http_headers_remove(&headers, HTTP_FIELD(HTTP_COOKIE));
    assert_int_equal(headers.present, HTTP_FIELD(HTTP_HOST));
    assert_int_equal(headers.repeated, 0);
    assert_null(http_headers_get(&headers, HTTP_COOKIE).data);
    arena_free(&arena);
}

static void values_with_parts_are_taken_apart(void **state)
{
    (void)state;
    struct arena arena = {0};
    struct http_headers headers = {.arena = &arena};
    http_headers_add(&headers, SLICE("Cookie"), SLICE("bare; xa=0;a = 1=2 ; e="));
    http_headers_add(&headers, SLICE("cookie"), SLICE("a=3; q=\"4\"; half=\"; bare=5"));
    http_headers_add(&headers, SLICE("Content-Type"), SLICE("application/json ; charset=utf-8"));
    assert_slice_equal(http_headers_cookie(&headers, SLICE("a")), "1=2");
    assert_slice_equal(http_headers_cookie(&headers, SLICE("e")), "");
    assert_slice_equal(http_headers_cookie(&headers, SLICE("q")), "4");
    assert_slice_equal(http_headers_cookie(&headers, SLICE("half")), "\"");
    assert_slice_equal(http_headers_cookie(&headers, SLICE("bare")), "5");
    assert_null(http_headers_cookie(&headers, SLICE("A")).data);
    assert_slice_equal(http_headers_media_type(&headers), "application/json");
    assert_true(http_list_has(SLICE("a,, GZIP\t,b"), SLICE("gzip")));
    assert_false(http_list_has(SLICE("x-gzip, gzip2"), SLICE("gzip")));
    arena_free(&arena);
}

static void only_what_is_safe_to_repeat_is_idempotent(void **state)
{
    (void)state;
    assert_true(http_method_is_idempotent(SLICE("GET")));
    assert_true(http_method_is_idempotent(SLICE("DELETE")));
    assert_false(http_method_is_idempotent(SLICE("POST")));
    assert_false(http_method_is_idempotent(SLICE("PATCH")));
    assert_false(http_method_is_idempotent(SLICE("get")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_is_classed_at_every_place_in_a_word),
        cmocka_unit_test(names_are_recognised_in_every_spelling_that_a_server_merges),
        cmocka_unit_test(a_list_keeps_its_order_as_it_grows_and_shrinks),
        cmocka_unit_test(values_with_parts_are_taken_apart),
        cmocka_unit_test(only_what_is_safe_to_repeat_is_idempotent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
