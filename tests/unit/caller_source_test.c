#include "caller/source.h"

#include "support/conf.h"
#include "support/testing.h"

enum { FLOOD = 1000, OTHERS = 8 };

static void a_flood_waits_behind_familiar_tokens_and_other_addresses(void **state)
{
    (void)state;
    const struct config *config =
        conf_load("callers: {key: {from: bearer, lookup: known, known: {token: a}}}");
    struct source_host host = {.loop = loop_create(), .directory = caller_directory_create()};
    struct source *source = source_create(&host, config, &config->caller_kinds[0]);
    static struct caller_query queries[FLOOD + OTHERS + 1];
    struct caller_query *familiar = &queries[FLOOD + OTHERS];
    for (size_t i = 0; i < COUNT_OF(queries); i++) {
        queries[i].status = &queries[i] == familiar ? CALLER_FAMILIAR : CALLER_NEW;
        queries[i].address = ip_from_v4((uint8_t[]){192, 0, 2, (uint8_t)(i < FLOOD ? 0 : i - FLOOD + 1)});
        source_put_back(source, &queries[i]);
    }
    assert_ptr_equal(source_take(source, true), familiar);
    assert_null(source_take(source, true));

    /* Some address may share the flood's lane, but all of them would not. */
    struct caller_query *first = source_take(source, false), *second = source_take(source, false);
    assert_true(first >= &queries[FLOOD] || second >= &queries[FLOOD]);
    size_t left = 0;
    while (source_take(source, false))
        left++;
    assert_int_equal(left, FLOOD + OTHERS - 2);

    source_destroy(source);
    caller_directory_destroy(host.directory);
    loop_destroy(host.loop);
    config_release(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_waits_behind_familiar_tokens_and_other_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
