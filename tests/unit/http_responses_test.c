/* Responses, by RFC 9112: where their bodies end, and how they are written. */
#include "support/http1_cases.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define EMPTY "Content-Length: 0\r\n\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"

static void a_body_ends_as_its_head_says(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        UNCHANGED(OK "Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 2\r\n\r\nhi" OK EMPTY),
        UNCHANGED(OK CHUNKED "\r\n2\r\nhi\r\n0\r\nDigest: 1\r\n\r\n" OK EMPTY),
        UNCHANGED(OK "Connection: close\r\n\r\nall that follows, even\r\n\r\nthis"),
        ENDS_IN(REPLAY_UNFINISHED, OK "Content-Length: 3\r\n\r\nhi"),
        ENDS_IN(REPLAY_UNFINISHED, OK CHUNKED "\r\n2\r\nhi\r\n"),
        ENDS_IN(502, OK CHUNKED "\r\n1\r\nhi\r\n0\r\n\r\n"),
    };
    assert_cases(SLICE("GET"), cases);
}

static void some_statuses_have_no_body_whatever_they_say(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        UNCHANGED("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" OK EMPTY),
        BECOMES("HTTP/1.1 100 Go\r\nContent-Length: 9\r\n\r\n" OK EMPTY, "HTTP/1.1 100 Go\r\n\r\n" OK EMPTY),
        BECOMES("HTTP/1.1 204 No\r\nContent-Length: 9\r\n\r\n" OK EMPTY, "HTTP/1.1 204 No\r\n\r\n" OK EMPTY),
        UNCHANGED("HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n" OK EMPTY),
        UNCHANGED("HTTP/1.1 304 Not Modified\r\n" CHUNKED "\r\n" OK EMPTY),
    };
    assert_cases(SLICE("GET"), cases);
}

static void an_answer_to_head_keeps_its_length_and_has_no_body(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        UNCHANGED(OK "Content-Length: 9\r\n\r\n" OK CHUNKED "\r\n" OK "\r\n" OK EMPTY)};
    assert_cases(SLICE("HEAD"), cases);
}

static void all_that_follows_a_switch_is_the_tunnel(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        BECOMES("HTTP/1.1 101 Yes\r\nupgrade: websocket\r\nconnection: upgrade\r\nContent-Length: "
                "1\r\n\r\nframes",
                "HTTP/1.1 101 Yes\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframes"),
        BECOMES("HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\n" CHUNKED "\r\nframes",
                "HTTP/1.1 101 Yes\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframes"),
    };
    assert_cases(SLICE("GET"), cases);
}

static void the_status_line_is_checked(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        UNCHANGED("HTTP/1.1 599 N\xc3\xa3o  sei\t!\r\n" EMPTY),
        BECOMES("HTTP/1.1 200\r\n" EMPTY, OK EMPTY),
        BECOMES("HTTP/1.1 200 \r\n" EMPTY, OK EMPTY),
        BECOMES("HTTP/1.1 299\r\n" EMPTY, "HTTP/1.1 299 \r\n" EMPTY),
        ENDS_IN(502, "\r\n" OK EMPTY),
        ENDS_IN(502, "HTTP/1.1\r\n" EMPTY),
        ENDS_IN(502, "HTTP/1.1  200 OK\r\n" EMPTY),
        ENDS_IN(502, "HTTP/1.1 20 OK\r\n" EMPTY),
        ENDS_IN(502, "HTTP/1.1 2000 OK\r\n" EMPTY),
        ENDS_IN(502, "HTTP/1.1 099 OK\r\n" EMPTY),
        ENDS_IN(502, "HTTP/1.1 +20 OK\r\n" EMPTY),
        ENDS_IN(502, "HTTP/1.1 200OK\r\n" EMPTY),
        ENDS_IN(502, "HTTP/1.1 200 OK\rA: 1\r\n" EMPTY),
        ENDS_IN(502, "HTTP/1.1 200 OK\n" EMPTY),
        ENDS_IN(502, "HTTP/2.0 200 OK\r\n" EMPTY),
        ENDS_IN(502, "ICY 200 OK\r\n" EMPTY),
    };
    assert_cases(SLICE("GET"), cases);
}

static void doubtful_framing_is_not_passed_on(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        ENDS_IN(502, OK "Content-Length: 5\r\n" CHUNKED "\r\n0\r\n\r\n"),
        ENDS_IN(502, OK "Content-Length: 1\r\nContent-Length: 2\r\n\r\nhi"),
        ENDS_IN(502, OK "Content-Length: -1\r\n\r\n"),
        ENDS_IN(502, OK "Content-Length : 2\r\n\r\nhi"),
        ENDS_IN(502, OK CHUNKED CHUNKED "\r\n0\r\n\r\n"),
        ENDS_IN(502, OK "Transfer-Encoding: gzip\r\n\r\n"),
        ENDS_IN(502, OK "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
        ENDS_IN(502, "HTTP/1.0 200 OK\r\n" CHUNKED "\r\n0\r\n\r\n"),
        ENDS_IN(502, OK "A: 1\r\n folded\r\n" EMPTY),
    };
    assert_cases(SLICE("GET"), cases);
}

static void the_hop_is_described_afresh(void **state)
{
    (void)state;
    static const struct http1_case cases[] = {
        BECOMES(OK "Connection: a, content-length\r\nA: 1\r\nKeep-Alive: 5\r\nUpgrade: h2\r\nContent-Length: "
                   "2\r\n\r\nhi",
                OK "Content-Length: 2\r\n\r\nhi"),
        BECOMES("HTTP/1.0 200 OK\r\n" EMPTY, OK "Content-Length: 0\r\nConnection: close\r\n\r\n"),
        BECOMES("HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n" EMPTY, OK EMPTY),
    };
    assert_cases(SLICE("GET"), cases);
}

static void framing_is_written_from_the_members_and_not_the_list(void **state)
{
    (void)state;
    struct arena arena = {0};
    struct http_response response = {
        .status = 429, .headers.arena = &arena, .body_length = 7, .keep_alive = true};
    http_headers_add(&response.headers, SLICE("content-length"), SLICE("1"));
    http_headers_add(&response.headers, SLICE("Transfer-Encoding"), SLICE("chunked"));
    struct buffer out = {0};
    http1_write_response(&out, &response, 10);
    assert_slice_equal(
        buffer_contents(&out),
        "HTTP/1.1 429 Too Many Requests\r\nContent-Length: 7\r\nConnection: keep-alive\r\n\r\n");
    buffer_free(&out);
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_body_ends_as_its_head_says),
        cmocka_unit_test(some_statuses_have_no_body_whatever_they_say),
        cmocka_unit_test(an_answer_to_head_keeps_its_length_and_has_no_body),
        cmocka_unit_test(all_that_follows_a_switch_is_the_tunnel),
        cmocka_unit_test(the_status_line_is_checked),
        cmocka_unit_test(doubtful_framing_is_not_passed_on),
        cmocka_unit_test(the_hop_is_described_afresh),
        cmocka_unit_test(framing_is_written_from_the_members_and_not_the_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
