#include "support/testing.h"

#include "catraca/config/redis_url.h"

#include <stdio.h>

static struct arena arena;

static struct redis_url parsed(const char *text)
{
    struct redis_url url;
    const char *error;
    if (!redis_url_parse(&arena, slice_of(text), &url, &error))
        fail_msg("%s: %s", text, error);
    return url;
}

static void assert_refused(const char *text, const char *hint)
{
    struct redis_url url;
    const char *error;
    assert_false(redis_url_parse(&arena, slice_of(text), &url, &error));
    if (!strstr(error, hint) || strstr(error, "s3cret"))
        fail_msg("%s: %s", text, error);
}

static void assert_address(const struct redis_url *url, size_t index, const char *host, uint16_t port)
{
    assert_true(index < url->address_count);
    assert_string_equal(url->addresses[index].host, host);
    assert_int_equal(url->addresses[index].port, port);
}

static void a_host_is_enough(void **state)
{
    (void)state;
    struct redis_url url = parsed(" REDIS://cache.internal/\r\n");
    assert_address(&url, 0, "cache.internal", 6379);
    assert_int_equal(url.topology, REDIS_SINGLE);
    assert_false(url.secure || url.database || url.user.length || url.password.length);
}

static void credentials_are_decoded_and_never_shown(void **state)
{
    (void)state;
    struct redis_url url = parsed("rediss://ana:p%40ss%3f/w@rd:+@[::1]:6380/3");
    assert_address(&url, 0, "::1", 6380);
    assert_slice_equal(url.user, "ana");
    assert_slice_equal(url.password, "p@ss?/w@rd:+");
    assert_slice_equal(url.display, "rediss://[::1]:6380/3");
    assert_int_equal(url.database, 3);
    assert_true(url.secure);
    assert_slice_equal(parsed("redis://:s3cret@a").password, "s3cret");
    assert_slice_equal(parsed("redis://s3cret@a").password, "s3cret");
}

static void a_socket_has_a_path(void **state)
{
    (void)state;
    struct redis_url url = parsed("unix://ana:s3cret@/run/my%20redis.sock?db=2");
    assert_address(&url, 0, "/run/my redis.sock", 0);
    assert_slice_equal(url.password, "s3cret");
    assert_int_equal(url.database, 2);
    url = parsed("unix:///run/redis@6379.sock");
    assert_address(&url, 0, "/run/redis@6379.sock", 0);
}

static void sentinels_have_their_own_credentials(void **state)
{
    (void)state;
    struct redis_url url =
        parsed("rediss+sentinel://:one@a,b:5000/main/4?sentinel_user=eye&sentinel_password=t@o%26");
    assert_int_equal(url.topology, REDIS_SENTINEL);
    assert_address(&url, 0, "a", 26379);
    assert_address(&url, 1, "b", 5000);
    assert_slice_equal(url.master, "main");
    assert_slice_equal(url.password, "one");
    assert_slice_equal(url.sentinel_user, "eye");
    assert_slice_equal(url.sentinel_password, "t@o&");
    assert_slice_equal(url.display, "rediss+sentinel://a,b:5000/main/4");
    assert_int_equal(url.database, 4);
}

static void sizes_are_bounded(void **state)
{
    (void)state;
    char text[512];
    assert_int_equal(parsed("redis+cluster://a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p").address_count, 16);
    assert_refused("redis+cluster://a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q", "16 hosts");
    snprintf(text, sizeof text, "unix:///%0106d", 0);
    assert_int_equal(strlen(parsed(text).addresses[0].host), 107);
    snprintf(text, sizeof text, "unix:///%0107d", 0);
    assert_refused(text, "107 bytes");
    snprintf(text, sizeof text, "redis://%0255d", 0);
    assert_int_equal(strlen(parsed(text).addresses[0].host), 255);
    snprintf(text, sizeof text, "redis://%0256d", 0);
    assert_refused(text, "host name");
}

static void each_mistake_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "starts with"},
        {"localhost:6379", "starts with"},
        {"redis://", "host name"},
        {"redis://:s3cret@", "host name"},
        {"redis://ana:s3cret", "port"},
        {"redis://a:0", "port"},
        {"redis://a:65536", "port"},
        {"redis://a,b", "several hosts"},
        {"redis://a/x", "database"},
        {"redis://a/2147483648", "database"},
        {"redis://:s3cret%@a", "%25"},
        {"redis://:s3cret%zz@a", "%25"},
        {"redis://:s3cret?x@a", "%3F"},
        {"redis://a?sentinel_password=s3cret", "options"},
        {"redis+sentinel://a:26379", "master's name"},
        {"redis+cluster://a/1", "only database 0"},
        {"redis+cluster://a,", "host name"},
        {"unix://redis.sock", "absolute"},
        {"unix:///a%00b", "absolute"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_host_is_enough),    cmocka_unit_test(credentials_are_decoded_and_never_shown),
        cmocka_unit_test(a_socket_has_a_path), cmocka_unit_test(sentinels_have_their_own_credentials),
        cmocka_unit_test(sizes_are_bounded),   cmocka_unit_test(each_mistake_is_named),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failures;
}
