#include "catraca/net/proxy_protocol.h"

#include "support/testing.h"

#define V2 "\r\n\r\n\0\r\nQUIT\n"
#define TCP4_PEERS "\xc0\x00\x02\x01\xc0\x00\x02\x02\x13\x88\x01\xbb"
#define DOCUMENTATION_PREFIX "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0"
#define TCP6_PEERS DOCUMENTATION_PREFIX "\x01" DOCUMENTATION_PREFIX "\x02\x13\x88\x01\xbb"
#define BALANCER "198.51.100.1"

static enum proxy_progress parse(slice input, size_t *length, char source[static IP_TEXT_SIZE])
{
    struct ip ip;
    assert_true(ip_parse(SLICE(BALANCER), &ip));
    enum proxy_progress progress = proxy_parse(input, length, &ip);
    ip_format(&ip, source);
    return progress;
}

/* Every prefix asks for more, and what follows the header is left. */
static void assert_names(slice header, const char *expected)
{
    char bytes[PROXY_MAX_HEADER + 8], source[IP_TEXT_SIZE];
    slice input = slice_between(bytes, slice_put(slice_put(bytes, header), SLICE("GET /\r\n")));
    for (size_t cut = 0, length = 0; cut <= input.length; cut++) {
        bool whole = cut >= header.length;
        assert_int_equal(parse(slice_first(input, cut), &length, source), whole ? PROXY_DONE : PROXY_MORE);
        assert_string_equal(source, whole ? expected : BALANCER);
        assert_true(!whole || length == header.length);
    }
}

static void assert_malformed(slice input)
{
    char source[IP_TEXT_SIZE];
    for (size_t cut = 0, length; cut <= input.length; cut++) {
        enum proxy_progress progress = parse(slice_first(input, cut), &length, source);
        if (progress == PROXY_DONE || (progress == PROXY_MORE && cut == input.length))
            fail_msg("not refused: %.*s", SLICE_ARGS(input));
        assert_string_equal(source, BALANCER);
    }
}

static void version_1_names_the_source(void **state)
{
    (void)state;
    assert_names(SLICE("PROXY TCP4 192.0.2.1 192.0.2.2 0 65535\r\n"), "192.0.2.1");
    assert_names(SLICE("PROXY TCP6 2001:DB8::1 2001:db8::2 5000 443\r\n"), "2001:db8::1");
    assert_names(SLICE("PROXY TCP6 ::ffff:192.0.2.1 ::1 5000 443\r\n"), "192.0.2.1");
    assert_names(SLICE("PROXY UNKNOWN\r\n"), BALANCER);
    assert_names(SLICE("PROXY UNKNOWN 192.0.2.1 192.0.2.2 1 2\r\n"), BALANCER);
}

static void version_1_is_strict(void **state)
{
    (void)state;
    static const slice lines[] = {
        SLICE_INIT("GET / HTTP/1.1\r\n"),
        SLICE_INIT("proxy TCP4 192.0.2.1 192.0.2.2 1 2\r\n"),
        SLICE_INIT("PROXY \r\n"),
        SLICE_INIT("PROXY TCP4\r\n"),
        SLICE_INIT("PROXY UDP4 192.0.2.1 192.0.2.2 1 2\r\n"),
        SLICE_INIT("PROXY TCP4 192.0.2.1 192.0.2.2 1 2\n"),
        SLICE_INIT("PROXY TCP4 192.0.2.1 192.0.2.2 1\r\n"),
        SLICE_INIT("PROXY TCP4 192.0.2.1 192.0.2.2 1 2 \r\n"),
        SLICE_INIT("PROXY TCP4 192.0.2.1 192.0.2.2 1 65536\r\n"),
        SLICE_INIT("PROXY TCP4 192.0.2.1 192.0.2.2 -1 2\r\n"),
        SLICE_INIT("PROXY TCP4  192.0.2.1 192.0.2.2 1 2\r\n"),
        SLICE_INIT("PROXY TCP4 192.0.2.01 192.0.2.2 1 2\r\n"),
        SLICE_INIT("PROXY TCP4 192.0.2.1\0 192.0.2.2 1 2\r\n"),
        SLICE_INIT("PROXY TCP4 192.0.2.1 ::1 1 2\r\n"),
        SLICE_INIT("PROXY TCP6 192.0.2.1 192.0.2.2 1 2\r\n"),
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_malformed(lines[i]);
}

static void version_2_names_the_source(void **state)
{
    (void)state;
    assert_names(SLICE(V2 "\x21\x11\x00\x0c" TCP4_PEERS), "192.0.2.1");
    assert_names(SLICE(V2 "\x21\x11\x00\x10" TCP4_PEERS "\x04\x00\x01\x00"), "192.0.2.1");
    assert_names(SLICE(V2 "\x21\x21\x00\x24" TCP6_PEERS), "2001:db8::1");
}

static void version_2_may_name_nobody(void **state)
{
    (void)state;
    assert_names(SLICE(V2 "\x20\x00\x00\x00"), BALANCER);
    assert_names(SLICE(V2 "\x20\x11\x00\x0c" TCP4_PEERS), BALANCER);
    assert_names(SLICE(V2 "\x21\x00\x00\x00"), BALANCER);
    assert_names(SLICE(V2 "\x21\x12\x00\x0c" TCP4_PEERS), BALANCER);
}

static void version_2_is_strict(void **state)
{
    (void)state;
    assert_malformed(SLICE("\r\n\r\n\0\r\nQUIT\r"));
    assert_malformed(SLICE(V2 "\x11\x11\x00\x0c" TCP4_PEERS));
    assert_malformed(SLICE(V2 "\x22\x11\x00\x0c" TCP4_PEERS));
    assert_malformed(SLICE(V2 "\x21\x11\x00\x0b" TCP4_PEERS));
    assert_malformed(SLICE(V2 "\x21\x21\x00\x23" TCP6_PEERS));
    assert_malformed(SLICE(V2 "\x21\x41\x00\x0c" TCP4_PEERS));
    assert_malformed(SLICE(V2 "\x21\x13\x00\x0c" TCP4_PEERS));
}

static void headers_are_bounded(void **state)
{
    (void)state;
    char header[PROXY_MAX_HEADER] = V2 "\x21\x11\x0f\xf0" TCP4_PEERS;
    assert_names((slice){header, sizeof header}, "192.0.2.1");
    assert_malformed(SLICE(V2 "\x21\x11\x0f\xf1"));

    memset(header, 'x', sizeof header);
    slice_put(header, SLICE("PROXY UNKNOWN "));
    assert_malformed((slice){header, 107});
    assert_names(slice_between(header, slice_put(header + 105, SLICE("\r\n"))), BALANCER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_names_the_source), cmocka_unit_test(version_1_is_strict),
        cmocka_unit_test(version_2_names_the_source), cmocka_unit_test(version_2_may_name_nobody),
        cmocka_unit_test(version_2_is_strict),        cmocka_unit_test(headers_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
