/* Request heads, by RFC 9112 and 9110. */
#include "support/http1_cases.h"

#define GET "GET / HTTP/1.1\r\nHost: a\r\n"
#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define LINE(line) line "\r\nHost: a\r\n\r\n"
#define NO_CHUNKS "\r\n0\r\n\r\n"

static void plain_requests_pass_unchanged(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        UNCHANGED(GET "\r\n"),
        UNCHANGED(GET "Accept: */*\r\nx-a: 1\r\nX-A: 2\r\nEmpty: \r\n!#$%&'*+-.^_`|~: a\tb \xc3\xa9\r\n\r\n"),
        UNCHANGED(LINE("GET //a/../b%2F;c?d=%zz&e=\xc3\xa9 HTTP/1.1")),
        UNCHANGED(LINE("OPTIONS * HTTP/1.1")),
        UNCHANGED("GET / HTTP/1.1\r\nHost: [2001:db8::1]:8080\r\n\r\n"),
        UNCHANGED("GET / HTTP/1.1\r\nHost: \r\n\r\n"),
        UNCHANGED(GET "Content-Length: 0\r\n\r\n"),
        UNCHANGED(POST "Content-Length: 2\r\n\r\nhi" GET "\r\n" POST "Content-Length: 4\r\n\r\n\r\n\r\n"),
    };
    assert_cases(SLICE_NONE, cases);
}

static void other_spellings_are_written_one_way(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        BECOMES("GET / HTTP/1.1\r\nA:1\r\nhOST:\t a \r\nB: \t2\t \r\n\r\n", GET "A: 1\r\nB: 2\r\n\r\n"),
        BECOMES(POST "content-length:  002 \r\nA: 1\r\n\r\nhi", POST "A: 1\r\nContent-Length: 2\r\n\r\nhi"),
        BECOMES(POST "TRANSFER-ENCODING:\tChunked \r\n" NO_CHUNKS,
                POST "Transfer-Encoding: chunked\r\n" NO_CHUNKS),
        BECOMES(POST "\r\n", POST "Content-Length: 0\r\n\r\n"),
        BECOMES(LINE("GET / HTTP/1.0"), GET "\r\n"),
        BECOMES(LINE("GET / HTTP/1.9"), GET "\r\n"),
        BECOMES("GET / HTTP/1.0\r\n\r\n", "GET / HTTP/1.1\r\nHost: \r\n\r\n"),
    };
    assert_cases(SLICE_NONE, cases);
}

static void an_absolute_target_names_the_host(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        BECOMES(LINE("GET http://b:81/c?d HTTP/1.1"), "GET /c?d HTTP/1.1\r\nHost: b:81\r\n\r\n"),
        BECOMES(LINE("GET HTTPS://b HTTP/1.1"), "GET / HTTP/1.1\r\nHost: b\r\n\r\n"),
        BECOMES(LINE("GET http://b?c/d HTTP/1.1"), "GET /?c/d HTTP/1.1\r\nHost: b\r\n\r\n"),
        ENDS_IN(400, LINE("GET http://user@b/ HTTP/1.1")),
        ENDS_IN(400, LINE("GET http://a\\@b/ HTTP/1.1")),
        ENDS_IN(400, LINE("GET http:///c HTTP/1.1")),
        ENDS_IN(400, LINE("GET http:/c HTTP/1.1")),
        ENDS_IN(400, LINE("GET ftp://b/ HTTP/1.1")),
        ENDS_IN(400, "GET http://b/ HTTP/1.1\r\n\r\n"),
    };
    assert_cases(SLICE_NONE, cases);
}

static void a_bad_request_line_is_refused(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        ENDS_IN(400, "\r\n"),
        ENDS_IN(400, LINE("GET /")),
        ENDS_IN(400, LINE(" / HTTP/1.1")),
        ENDS_IN(400, LINE(" GET / HTTP/1.1")),
        ENDS_IN(400, LINE("GET  HTTP/1.1")),
        ENDS_IN(400, LINE("GET  / HTTP/1.1")),
        ENDS_IN(400, LINE("GET /  HTTP/1.1")),
        ENDS_IN(400, LINE("GET / HTTP/1.1 ")),
        ENDS_IN(400, LINE("GET\t/ HTTP/1.1")),
        ENDS_IN(400, LINE("GET /a b HTTP/1.1")),
        ENDS_IN(400, LINE("GET /a\tb HTTP/1.1")),
        ENDS_IN(400, LINE("GET /a\rb HTTP/1.1")),
        ENDS_IN(400, LINE("GET /a\0b HTTP/1.1")),
        ENDS_IN(400, LINE("GET /\x7f HTTP/1.1")),
        ENDS_IN(400, LINE("GET /a#b HTTP/1.1")),
        ENDS_IN(400, LINE("GET a HTTP/1.1")),
        ENDS_IN(400, LINE("GET * HTTP/1.1")),
        ENDS_IN(400, LINE("G(T / HTTP/1.1")),
        ENDS_IN(400, LINE("GET / http/1.1")),
        ENDS_IN(400, LINE("GET / HTTP/1.10")),
        ENDS_IN(400, LINE("GET / HTTP/1.x")),
        ENDS_IN(400, LINE("GET / HTTP/1.1\r")),
        ENDS_IN(505, LINE("GET / HTTP/2.0")),
        ENDS_IN(505, LINE("GET / HTTP/0.9")),
        ENDS_IN(501, LINE("CONNECT a:443 HTTP/1.1")),
        ENDS_IN(501, LINE("connect / HTTP/1.1")),
    };
    assert_cases(SLICE_NONE, cases);
}

static void a_bad_field_line_is_refused(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        ENDS_IN(400, "GET / HTTP/1.1\nHost: a\n\n"),
        ENDS_IN(400, GET "A: 1\nB: 2\r\n\r\n"),
        ENDS_IN(400, GET "\n"),
        ENDS_IN(400, GET "A: 1\rB: 2\r\n\r\n"),
        ENDS_IN(400, GET "\rA: 1\r\n\r\n"),
        ENDS_IN(400, GET "A: 1\r\r\n\r\n"),
        ENDS_IN(400, GET "A: 1\r\n folded\r\n\r\n"),
        ENDS_IN(400, GET "A: 1\r\n\tB: 2\r\n\r\n"),
        ENDS_IN(400, GET " \r\n\r\n"),
        ENDS_IN(400, "GET / HTTP/1.1\r\n Host: a\r\n\r\n"),
        ENDS_IN(400, GET "A : 1\r\n\r\n"),
        ENDS_IN(400, GET "A\t: 1\r\n\r\n"),
        ENDS_IN(400, GET ": 1\r\n\r\n"),
        ENDS_IN(400, GET "A\r\n\r\n"),
        ENDS_IN(400, GET "A\xa0: 1\r\n\r\n"),
        ENDS_IN(400, GET "A: 1\0\r\n\r\n"),
        ENDS_IN(400, GET "A: a long value with \x7f in it\r\n\r\n"),
    };
    assert_cases(SLICE_NONE, cases);
}

static void there_is_one_plain_host(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        ENDS_IN(400, "GET / HTTP/1.1\r\n\r\n"),
        ENDS_IN(400, GET "Host: a\r\n\r\n"),
        ENDS_IN(400, "GET / HTTP/1.0\r\nHost: a\r\nhost: b\r\n\r\n"),
        ENDS_IN(400, "GET / HTTP/1.1\r\nHost: a,b\r\n\r\n"),
        ENDS_IN(400, "GET / HTTP/1.1\r\nHost: a b\r\n\r\n"),
        ENDS_IN(400, "GET / HTTP/1.1\r\nHost: a/b\r\n\r\n"),
        ENDS_IN(400, "GET / HTTP/1.1\r\nHost: a@b\r\n\r\n"),
    };
    assert_cases(SLICE_NONE, cases);
}

static void a_doubtful_length_is_refused(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        ENDS_IN(400, POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\nhi"),
        ENDS_IN(400, POST "Content-Length: 2\r\ncontent-length: 2\r\n\r\nhi"),
        ENDS_IN(400, POST "Content-Length: 2, 2\r\n\r\nhi"),
        ENDS_IN(400, POST "Content-Length: +2\r\n\r\nhi"),
        ENDS_IN(400, POST "Content-Length: -1\r\n\r\n"),
        ENDS_IN(400, POST "Content-Length: 0x2\r\n\r\nhi"),
        ENDS_IN(400, POST "Content-Length: 2.0\r\n\r\nhi"),
        ENDS_IN(400, POST "Content-Length: 0 2\r\n\r\nhi"),
        ENDS_IN(400, POST "Content-Length: 0_2\r\n\r\nhi"),
        ENDS_IN(400, POST "Content-Length:\r\n\r\n"),
        ENDS_IN(400, POST "Content-Length : 2\r\n\r\nhi"),
        ENDS_IN(400, POST "Content-Length: 18446744073709551618\r\n\r\nhi"),
        ENDS_IN(REPLAY_UNFINISHED, POST "Content-Length: 4294967298\r\n\r\nhi"),
    };
    assert_cases(SLICE_NONE, cases);
}

static void a_doubtful_coding_is_refused(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        ENDS_IN(400, POST "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: chunked\r\nContent-Length: 0\r\n" NO_CHUNKS),
        ENDS_IN(
            400, POST
            "Transfer-Encoding: chunked\r\nContent-Length: 5\r\nConnection: content-length\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: identity\r\nContent-Length: 5\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: chunked\r\nTransfer-Encoding:\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: chunked, chunked\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: chunked, gzip\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: chunked,\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: , chunked\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: chunked;a=b\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: \"chunked\"\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: xchunked\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: \vchunked\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding: chun\xe2\x84\xaa"
                          "ed\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding:\r\n chunked\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding : chunked\r\n" NO_CHUNKS),
        ENDS_IN(400, POST "Transfer-Encoding:\r\n" NO_CHUNKS),
        ENDS_IN(400, "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n" NO_CHUNKS),
        ENDS_IN(501, POST "Transfer-Encoding: gzip, chunked\r\n" NO_CHUNKS),
    };
    assert_cases(SLICE_NONE, cases);
}

static void hop_by_hop_fields_go_but_framing_stays(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        BECOMES(GET "Keep-Alive: 5\r\nProxy-Connection: close\r\nProxy-Authorization: x\r\nTE: trailers\r\n"
                    "HTTP2-Settings: x\r\nUpgrade: websocket\r\n\r\n",
                GET "\r\n"),
        BECOMES(GET "A: 1\r\nConnection: a,, close\r\nB: 2\r\nconnection: C\r\nc: 3\r\na: 4\r\n\r\n",
                GET "B: 2\r\n\r\n"),
        BECOMES(POST "Connection: Content-Length, Host, X-Forwarded-For\r\nX-Forwarded-For: "
                     "::1\r\nContent-Length: 2\r\n\r\nhi",
                POST "X-Forwarded-For: ::1\r\nContent-Length: 2\r\n\r\nhi"),
        BECOMES(POST "Connection: Transfer-Encoding\r\nTransfer-Encoding: chunked\r\n" NO_CHUNKS,
                POST "Transfer-Encoding: chunked\r\n" NO_CHUNKS),
    };
    assert_cases(SLICE_NONE, cases);
}

static void only_websocket_is_offered_upstream(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        BECOMES(GET "Upgrade: h2c, WebSocket\r\nConnection: keep-alive, upgrade\r\n\r\n",
                GET "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"),
        BECOMES(GET "Upgrade: h2c\r\nConnection: upgrade\r\n\r\n", GET "\r\n"),
        BECOMES("GET / HTTP/1.0\r\nHost: a\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n", GET "\r\n"),
        BECOMES(GET "Upgrade: websocket\r\nConnection: upgrade\r\nContent-Length: 1\r\n\r\nx",
                GET "Content-Length: 1\r\n\r\nx"),
    };
    assert_cases(SLICE_NONE, cases);
}

static void only_a_body_can_be_expected(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        BECOMES(POST "expect: 100-Continue\r\nContent-Length: 1\r\n\r\nx",
                POST "Content-Length: 1\r\nExpect: 100-continue\r\n\r\nx"),
        BECOMES(GET "Expect: 100-continue\r\n\r\n", GET "\r\n"),
        BECOMES("POST / HTTP/1.0\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\nx",
                POST "Content-Length: 1\r\n\r\nx"),
        ENDS_IN(417, POST "Expect: y 100-continue\r\nContent-Length: 1\r\n\r\nx"),
    };
    assert_cases(SLICE_NONE, cases);
}

static bool keeps_alive(const char *head)
{
    struct arena arena = {0};
    struct http_request request = {.headers.arena = &arena};
    assert_int_equal(http1_parse_request(slice_of(head), &request), 0);
    arena_free(&arena);
    return request.keep_alive;
}

static void persistence_follows_the_version_and_connection(void **state)
{
    (void)state;
    assert_true(keeps_alive(GET "\r\n"));
    assert_true(keeps_alive(GET "Connection: closed\r\n\r\n"));
    assert_false(keeps_alive(GET "Connection: keep-alive\r\nConnection: a, CLOSE\r\n\r\n"));
    assert_false(keeps_alive("GET / HTTP/1.0\r\n\r\n"));
    assert_true(keeps_alive("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n"));
}

static void a_head_is_bounded(void **state)
{
    (void)state;
    size_t room = HTTP_MAX_HEAD - strlen(GET "A: \r\n\r\n");
    assert_int_equal(ending_of_repeated(GET "A: ", "x", room, "\r\n\r\n" GET "\r\n"), REPLAY_CLEAN);
    assert_int_equal(ending_of_repeated(GET "A: ", "x", room + 1, "\r\n\r\n"), 431);
    assert_int_equal(ending_of_repeated("GET /", "x", HTTP_MAX_HEAD, ""), 431);
    assert_int_equal(ending_of_repeated(GET, "A: 1\r\n", HTTP_MAX_HEADERS - 1, "\r\n"), REPLAY_CLEAN);
    assert_int_equal(ending_of_repeated(GET, "A: 1\r\n", HTTP_MAX_HEADERS, "\r\n"), 431);
    assert_int_equal(ending_of_repeated(GET "Connection: ", "a,", 16, "close\r\n\r\n"), REPLAY_CLEAN);
    assert_int_equal(ending_of_repeated(GET "Connection: ", "a,", 17, "close\r\n\r\n"), 400);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_requests_pass_unchanged),
        cmocka_unit_test(other_spellings_are_written_one_way),
        cmocka_unit_test(an_absolute_target_names_the_host),
        cmocka_unit_test(a_bad_request_line_is_refused),
        cmocka_unit_test(a_bad_field_line_is_refused),
        cmocka_unit_test(there_is_one_plain_host),
        cmocka_unit_test(a_doubtful_length_is_refused),
        cmocka_unit_test(a_doubtful_coding_is_refused),
        cmocka_unit_test(hop_by_hop_fields_go_but_framing_stays),
        cmocka_unit_test(only_websocket_is_offered_upstream),
        cmocka_unit_test(only_a_body_can_be_expected),
        cmocka_unit_test(persistence_follows_the_version_and_connection),
        cmocka_unit_test(a_head_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
