#include "caller/directory.h"
#include "caller/recent.h"

#include "support/testing.h"

#include <stdlib.h>

static struct caller_directory *directory;
static struct authority *authority;

static int open_directory(void **state)
{
    (void)state;
    directory = caller_directory_create();
    authority = directory_enter(directory, &(struct digest){{1}}, sizeof *authority);
    return !authority;
}

static int close_directory(void **state)
{
    (void)state;
    directory_leave(directory, authority, NULL);
    caller_directory_destroy(directory);
    return 0;
}

static struct verdict_key key_for(uint64_t number)
{
    return (struct verdict_key){digest_of((slice){(const char *)&number, sizeof number}), authority, 0};
}

static struct flight *lead(uint64_t number, int64_t now)
{
    struct verdict_key key = key_for(number);
    bool leads;
    struct flight *flight = directory_board(directory, &key, now, MINUTE, &leads);
    assert_true(leads);
    return flight;
}

static struct verdict *valid_with(size_t text_size)
{
    static const char text[CREDENTIAL_MAX];
    struct verdict *verdict =
        verdict_valid(&(struct digest){{0}}, &(struct attribute){SLICE("user"), {text, text_size}}, 1);
    verdict->followed = true;
    return verdict;
}

/* The result is the directory's. */
static struct verdict *learn(uint64_t number, int64_t now, struct verdict *verdict)
{
    struct flight *flight = lead(number, now);
    directory_land(directory, flight, verdict, MINUTE, 0);
    verdict = flight->verdict;
    flight_release(flight);
    return verdict;
}

static size_t bytes_held(uint64_t first, uint64_t count)
{
    size_t bytes = 0;
    for (uint64_t number = first; number < first + count; number++) {
        struct verdict_key key = key_for(number);
        struct verdict *verdict = directory_find(directory, &key);
        bytes += verdict ? verdict->size : 0;
        verdict_release(verdict);
    }
    return bytes;
}

static void guesses_are_bounded_and_push_out_only_each_other(void **state)
{
    (void)state;
    enum { GUESSES = 50000 };
    learn(0, 0, valid_with(3));
    for (uint64_t number = 1; number <= GUESSES; number++)
        learn(number, 0, verdict_invalid());
    assert_in_range(bytes_held(1, GUESSES), DIRECTORY_INVALID_BYTES - 1024, DIRECTORY_INVALID_BYTES);
    assert_true(bytes_held(0, 1));
}

static void valid_verdicts_are_bounded_and_those_in_use_stay(void **state)
{
    (void)state;
    enum { COUNT = DIRECTORY_VALID_BYTES / CREDENTIAL_MAX + 10 };
    learn(0, 0, valid_with(CREDENTIAL_MAX))->used = true;
    for (uint64_t number = 1; number < COUNT; number++)
        learn(number, 0, valid_with(CREDENTIAL_MAX));
    assert_in_range(bytes_held(0, COUNT), DIRECTORY_VALID_BYTES - 2 * CREDENTIAL_MAX, DIRECTORY_VALID_BYTES);
    assert_true(bytes_held(0, 1));
    assert_false(bytes_held(1, 1));
}

static void a_second_asker_boards_the_same_flight(void **state)
{
    (void)state;
    struct flight *flight = lead(0, 0);
    bool leads;
    assert_ptr_equal(directory_board(directory, &flight->key, 0, MINUTE, &leads), flight);
    assert_false(leads);
    directory_land(directory, flight, verdict_invalid(), 0, 0);
    flight_release(flight);
    assert_true(flight->landed && flight->verdict);
    flight_release(flight);
}

static void a_verdict_is_fresh_while_its_authority_confirms_it(void **state)
{
    (void)state;
    struct verdict *verdict = learn(0, HOUR, valid_with(3));
    assert_true(verdict_is_fresh(verdict, HOUR + VALID_GRACE - 1, MINUTE));
    assert_false(verdict_is_fresh(verdict, HOUR + VALID_GRACE, MINUTE));
    authority->confirmed_at = DAY;
    assert_true(verdict_is_fresh(verdict, DAY, MINUTE));
    directory_change(directory, authority, key_for(1).digest.bytes, NEVER);
    assert_true(verdict_is_fresh(verdict, DAY, MINUTE));
    directory_change(directory, authority, key_for(0).digest.bytes, NEVER);
    assert_false(verdict_is_fresh(verdict, DAY, MINUTE));
}

static void an_answer_that_a_change_overtook_is_not_kept_fresh(void **state)
{
    (void)state;
    struct flight *flight = lead(0, HOUR);
    directory_change(directory, authority, flight->key.digest.bytes, REVOKED);
    directory_land(directory, flight, valid_with(3), MINUTE, 0);
    assert_false(verdict_is_fresh(flight->verdict, HOUR, MINUTE));
    flight_release(flight);
}

static void with_no_answer_only_a_young_verdict_or_a_revocation_serves(void **state)
{
    (void)state;
    int64_t now = clock_steady();
    struct verdict *young = learn(0, now - 10 * SECOND, valid_with(3));
    assert_ptr_equal(learn(0, now, NULL), young);
    young->expires = clock_wall();
    assert_null(learn(0, now, NULL));

    learn(1, now - MINUTE, valid_with(3));
    authority->confirmed_at = now - MINUTE;
    assert_null(learn(1, now, NULL));
    directory_change(directory, authority, key_for(1).digest.bytes, REVOKED);
    assert_int_equal(learn(1, now, NULL)->expires, REVOKED);
}

static void a_worker_lets_go_of_a_verdict_that_was_replaced(void **state)
{
    (void)state;
    struct recent *recent = calloc(1, sizeof *recent);
    struct verdict_key key = key_for(0);
    struct verdict *verdict = learn(0, 0, valid_with(3));
    recent_keep(recent, verdict);
    assert_ptr_equal(recent_find(recent, &key), verdict);
    learn(0, HOUR, verdict_invalid());
    assert_null(recent_find(recent, &key));
    recent_clear(recent);
    free(recent);
}

#define WITH_DIRECTORY(test) cmocka_unit_test_setup_teardown(test, open_directory, close_directory)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_DIRECTORY(guesses_are_bounded_and_push_out_only_each_other),
        WITH_DIRECTORY(valid_verdicts_are_bounded_and_those_in_use_stay),
        WITH_DIRECTORY(a_second_asker_boards_the_same_flight),
        WITH_DIRECTORY(a_verdict_is_fresh_while_its_authority_confirms_it),
        WITH_DIRECTORY(an_answer_that_a_change_overtook_is_not_kept_fresh),
        WITH_DIRECTORY(with_no_answer_only_a_young_verdict_or_a_revocation_serves),
        WITH_DIRECTORY(a_worker_lets_go_of_a_verdict_that_was_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
