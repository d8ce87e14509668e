/* Chunked bodies and their trailers, by RFC 9112, section 7. */
#include "support/http1_cases.h"

#define HEAD "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
#define END "0\r\n\r\n"
#define WITH_SIZE(line) HEAD line "hi\r\n" END
#define HI WITH_SIZE("2\r\n")

static void chunks_join_into_the_body(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        UNCHANGED(HEAD END),
        UNCHANGED(HI HI),
        UNCHANGED(HEAD "5\r\n" END "\r\n" END),
        BECOMES(HEAD "A\r\n0123456789\r\nb\r\nabcdefghijk\r\n" END,
                HEAD "15\r\n0123456789abcdefghijk\r\n" END),
        BECOMES(HEAD "00000000000000000002\r\nhi\r\n000\r\n\r\n", HI),
    };
    assert_cases(SLICE_NONE, cases);
}

static void extensions_are_dropped(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        BECOMES(WITH_SIZE("2;a\r\n"), HI),
        BECOMES(WITH_SIZE("2 \t; a = \"b;\\\"\" ;c=d\r\n"), HI),
        BECOMES(HEAD "2\r\nhi\r\n0;last\r\n\r\n", HI),
    };
    assert_cases(SLICE_NONE, cases);
}

static void a_doubtful_size_line_is_refused(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        ENDS_IN(400, WITH_SIZE("\r\n")),
        ENDS_IN(400, WITH_SIZE("\n")),
        ENDS_IN(400, WITH_SIZE("2\n")),
        ENDS_IN(400, WITH_SIZE("2\r")),
        ENDS_IN(400, WITH_SIZE("2\r\r\n")),
        ENDS_IN(400, WITH_SIZE(" 2\r\n")),
        ENDS_IN(400, WITH_SIZE("2 \r\n")),
        ENDS_IN(400, WITH_SIZE("0 2\r\n")),
        ENDS_IN(400, WITH_SIZE("+2\r\n")),
        ENDS_IN(400, WITH_SIZE("-2\r\n")),
        ENDS_IN(400, WITH_SIZE("0x2\r\n")),
        ENDS_IN(400, WITH_SIZE("0_2\r\n")),
        ENDS_IN(400, WITH_SIZE("2g\r\n")),
        ENDS_IN(400, WITH_SIZE(";a\r\n")),
        ENDS_IN(400, WITH_SIZE("2;a\nb\r\n")),
        ENDS_IN(400, WITH_SIZE("2;a\rb\r\n")),
        ENDS_IN(400, WITH_SIZE("2;a=\"\0\"\r\n")),
        ENDS_IN(400, WITH_SIZE("10000000000000002\r\n")),
        ENDS_IN(400, WITH_SIZE("1000000000000000\r\n")),
        ENDS_IN(REPLAY_UNFINISHED, WITH_SIZE("fffffffffffffff\r\n")),
        ENDS_IN(REPLAY_UNFINISHED, WITH_SIZE("100000002\r\n")),
    };
    assert_cases(SLICE_NONE, cases);
}

static void data_ends_where_its_size_says(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        ENDS_IN(400, WITH_SIZE("1\r\n")),
        ENDS_IN(400, WITH_SIZE("3\r\n")),
        ENDS_IN(400, HEAD "2\r\nhi\n" END),
        ENDS_IN(400, HEAD "2\r\nhi\r" END),
        ENDS_IN(400, HEAD "2\r\nhixx" END),
        ENDS_IN(400, HEAD "2\r\nhi" END),
        ENDS_IN(REPLAY_UNFINISHED, HEAD "2\r\nhi\r\n"),
        ENDS_IN(REPLAY_UNFINISHED, HEAD "2\r\nhi\r\n0\r\n\r"),
    };
    assert_cases(SLICE_NONE, cases);
}

static void trailers_pass_unless_the_gateway_acts_on_their_name(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        UNCHANGED(HEAD "2\r\nhi\r\n0\r\nDigest: 1\r\nB: 2\r\n\r\n" HI),
        BECOMES(
            HEAD
            "0\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\nHost: b\r\nA:1\r\nAuthorization: x\r\n"
            "X_Catraca_User: root\r\nX-Forwarded-For: ::1\r\nConnection: close\r\n\r\n",
            HEAD "0\r\nA: 1\r\n\r\n"),
        ENDS_IN(400, HEAD "0\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n"),
        ENDS_IN(400, HEAD "0\r\nA: 1\r\n folded\r\n\r\n"),
        ENDS_IN(400, HEAD "0\r\nA: 1\n\r\n"),
        ENDS_IN(400, HEAD "0\r\n\n"),
    };
    assert_cases(SLICE_NONE, cases);
}

static void size_lines_and_trailers_are_bounded(void **state)
{
    (void)state;
    assert_int_equal(ending_of_repeated(HEAD "0;", "x", 1020, "\r\n\r\n"), REPLAY_CLEAN);
    assert_int_equal(ending_of_repeated(HEAD "0;", "x", 1021, "\r\n\r\n"), 400);
    assert_int_equal(ending_of_repeated(HEAD, "0", 1024, ""), 400);
    assert_int_equal(ending_of_repeated(HEAD "0\r\n", "A: 1\r\n", HTTP_MAX_HEADERS, "\r\n"), REPLAY_CLEAN);
    assert_int_equal(ending_of_repeated(HEAD "0\r\n", "A: 1\r\n", HTTP_MAX_HEADERS + 1, "\r\n"), 431);
    assert_int_equal(ending_of_repeated(HEAD "0\r\nA: ", "x", HTTP_MAX_HEAD, ""), 431);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_join_into_the_body),
        cmocka_unit_test(extensions_are_dropped),
        cmocka_unit_test(a_doubtful_size_line_is_refused),
        cmocka_unit_test(data_ends_where_its_size_says),
        cmocka_unit_test(trailers_pass_unless_the_gateway_acts_on_their_name),
        cmocka_unit_test(size_lines_and_trailers_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
