#include "catraca/base/ip.h"

#include "support/testing.h"

static struct ip parsed(const char *text)
{
    struct ip ip;
    assert_true(ip_parse(slice_of(text), &ip));
    return ip;
}

static void an_address_has_one_spelling(void **state)
{
    (void)state;
    static const char *const spellings[][2] = {
        {"0.0.0.0", "0.0.0.0"},
        {"255.255.255.255", "255.255.255.255"},
        {"::ffff:192.0.2.10", "192.0.2.10"},
        {"::FFFF:c000:20a", "192.0.2.10"},
        {"0000:0000:0000:0000:0000:ffff:192.168.100.200", "192.168.100.200"},
        {"2001:0DB8:0:0:0:0:0:1", "2001:db8::1"},
        {"::", "::"},
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        char storage[IP_TEXT_SIZE];
        struct ip ip = parsed(spellings[i][0]);
        assert_slice_equal(ip_format(&ip, storage), spellings[i][1]);
        assert_string_equal(storage, spellings[i][1]);
        assert_int_equal(ip_is_v4(&ip), !strchr(storage, ':'));
    }
}

static void near_misses_are_not_addresses(void **state)
{
    (void)state;
    static const char *const bad[] = {NULL,       "",          "1.2.3",    "1.2.3.4.5", "1.2.3.256",
                                      "1.2.3.04", "0x1.2.3.4", "16909060", " 1.2.3.4",  "1.2.3.4:80",
                                      "[::1]",    "::1%lo",    "1::2::3",  "localhost"};
    struct ip ip;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(ip_parse(slice_of(bad[i]), &ip));
    assert_false(ip_parse(SLICE("1.2.3.4\0x"), &ip));
    assert_false(ip_parse(SLICE("0000:0000:0000:0000:0000:ffff:192.168.100.2000"), &ip));
}

static void an_authority_splits_into_host_and_port(void **state)
{
    (void)state;
    static const struct {
        const char *text, *host;
        int port;
    } good[] = {{"a", "a", -1},     {"a:0", "a", 0},           {"192.0.2.1:65535", "192.0.2.1", 65535},
                {":80", "", 80},    {"[::1]", "::1", -1},      {"[::1]:80", "::1", 80},
                {"::1", "::1", -1}, {"1::2:80", "1::2:80", -1}};
    static const char *const bad[] = {"a:",   "a:b",     "a:-1",   "a:65536",  "[",
                                      "[::1", "[::1]80", "[::1]:", "[::1]:1:2"};
    slice host;
    int port;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(ip_split_authority(slice_of(good[i].text), &host, &port));
        assert_slice_equal(host, good[i].host);
        assert_int_equal(port, good[i].port);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(ip_split_authority(slice_of(bad[i]), &host, &port));
}

static bool covers(const char *cidr, const char *address)
{
    struct ip_range range;
    struct ip ip = parsed(address);
    assert_true(ip_range_parse(slice_of(cidr), &range));
    return ip_in_ranges(&ip, &range, 1);
}

static void ranges_keep_the_families_apart(void **state)
{
    (void)state;
    assert_true(covers("172.16.0.0/12", "172.31.255.255"));
    assert_false(covers("172.16.0.0/12", "172.32.0.0"));
    assert_true(covers("10.1.2.3/8", "::ffff:10.0.0.0"));
    assert_true(covers("::ffff:10.0.0.0/104", "10.9.9.9"));
    assert_true(covers("0.0.0.0/0", "203.0.113.1"));
    assert_false(covers("0.0.0.0/0", "2001:db8::1"));
    assert_true(covers("192.0.2.1", "192.0.2.1"));
    assert_false(covers("192.0.2.1", "192.0.2.0"));
    static const char *const bad[] = {
        "", "/8", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "10.0.0.0/8/8", "::/129"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(ip_range_parse(slice_of(bad[i]), &(struct ip_range){0}));
}

static void a_range_minds_exactly_its_bits(void **state)
{
    (void)state;
    struct ip base = parsed("2001:db8:a5a5:5a5a:ffff:0:1234:5678");
    for (unsigned bits = 0; bits <= 128; bits++) {
        const struct ip_range ranges[] = {{parsed("::"), 128}, {base, bits}};
        for (unsigned flipped = 0; flipped < 128; flipped++) {
            struct ip ip = base;
            ip.bytes[flipped / 8] ^= 0x80 >> flipped % 8;
            assert_int_equal(ip_in_ranges(&ip, ranges, COUNT_OF(ranges)), flipped >= bits);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_has_one_spelling),
        cmocka_unit_test(near_misses_are_not_addresses),
        cmocka_unit_test(an_authority_splits_into_host_and_port),
        cmocka_unit_test(ranges_keep_the_families_apart),
        cmocka_unit_test(a_range_minds_exactly_its_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
