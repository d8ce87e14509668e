/* The steps against values worked out by hand. Each runs in both stores. */
#include "support/store_pair.h"
#include "support/testing.h"

static struct rate per(int64_t count, int64_t period)
{
    return (struct rate){.count = count, .burst = count, .period = period};
}

static bool run(struct charge *charges, size_t count)
{
    struct store_call call = {.charges = charges, .count = count};
    pair_run(&call, 1);
    return call_is_admitted(&call);
}

static int passing(struct charge *charges, size_t count, int tries)
{
    int passed = 0;
    while (tries--)
        passed += run(charges, count);
    return passed;
}

static int64_t redis_writes(void)
{
    return pair_command("EVAL %s 0",
                        "return tonumber(redis.call('INFO', 'persistence'):match('last_save:(%d+)'))");
}

static void a_refusal_spends_no_other_limit(void **state)
{
    for (enum algorithm algorithm = 0; algorithm <= ALGORITHM_SLIDING_WINDOW; algorithm++) {
        pair_reset(state);
        struct limit company = limit_numbered(0, algorithm), token = limit_numbered(1, algorithm);
        struct charge a[] = {charge_for(&company, per(10, HOUR), 0), charge_for(&token, per(5, HOUR), 'a')};
        struct charge b[] = {a[0], charge_for(&token, per(5, HOUR), 'b')};
        assert_int_equal(passing(a, 2, 8), 5);
        assert_int_equal(passing(b, 2, 8), 5);
    }
}

static void a_refusal_writes_nothing(void **state)
{
    for (enum algorithm algorithm = 0; algorithm <= ALGORITHM_SLIDING_WINDOW; algorithm++) {
        pair_reset(state);
        struct limit wide = limit_numbered(0, algorithm), narrow = limit_numbered(1, algorithm);
        struct charge charges[] = {charge_for(&wide, per(9, HOUR), 0), charge_for(&narrow, per(1, HOUR), 0)};
        assert_true(run(charges, 2));
        int64_t writes = redis_writes();
        pair_now += SECOND;
        assert_int_equal(passing(charges, 2, 3), 0);
        assert_true(writes > 0);
        assert_int_equal(redis_writes(), writes);
    }
}

static void a_shadow_refuses_nothing_and_counts_only_what_passed(void **state)
{
    (void)state;
    struct limit shadow = limit_numbered(0, ALGORITHM_FIXED_WINDOW),
                 real = limit_numbered(1, ALGORITHM_FIXED_WINDOW);
    shadow.shadow = true;
    struct charge charges[] = {charge_for(&shadow, per(1, HOUR), 0), charge_for(&shadow, per(9, HOUR), 1),
                               charge_for(&real, per(3, HOUR), 0)};
    assert_int_equal(passing(charges, 3, 5), 3);
    assert_false(charges[0].state.had_room);
    assert_int_equal(charges[1].state.used, 3);
}

static void count_refused_counts_what_another_limit_refuses(void **state)
{
    (void)state;
    struct limit all = limit_numbered(0, ALGORITHM_FIXED_WINDOW), other = limit_numbered(1, ALGORITHM_GCRA);
    all.count_refused = true;
    struct charge charges[] = {charge_for(&all, per(4, HOUR), 0), charge_for(&other, per(2, HOUR), 0)};
    assert_int_equal(passing(charges, 2, 7), 2);
    assert_int_equal(charges[0].state.used, 7);
}

static void a_raised_window_keeps_its_tally(void **state)
{
    (void)state;
    struct limit limit = limit_numbered(0, ALGORITHM_FIXED_WINDOW);
    struct charge charge = charge_for(&limit, per(10, HOUR), 0);
    assert_int_equal(passing(&charge, 1, 50), 10);
    charge.rate = per(20, HOUR);
    assert_int_equal(passing(&charge, 1, 11), 10);
}

static void gcra_keeps_a_pace_finer_than_a_millisecond(void **state)
{
    (void)state;
    struct limit limit = limit_numbered(0, ALGORITHM_GCRA);
    struct charge charge = charge_for(&limit, (struct rate){.count = 1500, .burst = 20, .period = SECOND}, 0);
    int passed = 0;
    for (int i = 0; i <= 6000; i++) {
        pair_now = PAIR_EPOCH + i * SECOND / 3000;
        passed += run(&charge, 1);
    }
    assert_int_equal(passed, 3020);
}

static void gcra_keeps_fractions_of_a_microsecond(void **state)
{
    (void)state;
    struct limit limit = limit_numbered(0, ALGORITHM_GCRA);
    struct charge charge = charge_for(&limit, per(45000000, MINUTE), 0);
    assert_int_equal(passing(&charge, 1, 3), 3);
    assert_int_equal(charge.state.backlog, 4);
    assert_int_equal(charge.state.backlog_fraction, 0);
    charge.cost = 45000000 - 3;
    assert_true(run(&charge, 1));
    charge.cost = 1;
    pair_now++;
    assert_false(run(&charge, 1));
    pair_now++;
    assert_true(run(&charge, 1));
}

static void a_month_ends_with_the_calendar(void **state)
{
    (void)state;
    struct limit limit = limit_numbered(0, ALGORITHM_FIXED_WINDOW);
    struct charge charge = charge_for(&limit, per(1, 30 * DAY), 0);
    charge.rate.months = 1;
    assert_true(run(&charge, 1));
    pair_now = PAIR_EPOCH + 31 * DAY - 1;
    pair_expire();
    assert_false(run(&charge, 1));
    pair_now++;
    assert_true(run(&charge, 1));
}

static void a_sliding_window_weighs_the_one_before(void **state)
{
    (void)state;
    struct limit limit = limit_numbered(0, ALGORITHM_SLIDING_WINDOW);
    struct charge charge = charge_for(&limit, per(10, MINUTE), 0);
    assert_int_equal(passing(&charge, 1, 12), 10);
    pair_now += 90 * SECOND - 1;
    pair_expire();
    assert_int_equal(passing(&charge, 1, 12), 4);
    pair_now++;
    assert_int_equal(passing(&charge, 1, 12), 1);
}

static void a_block_is_not_extended_and_ends_with_a_fresh_counter(void **state)
{
    (void)state;
    struct limit limit = limit_numbered(0, ALGORITHM_GCRA);
    limit.block_for = MINUTE;
    struct charge charge = charge_for(&limit, per(2, DAY), 0);
    assert_int_equal(passing(&charge, 1, 3), 2);
    pair_now += MINUTE - 1;
    assert_false(run(&charge, 1));
    assert_int_equal(charge.state.blocked_until, PAIR_EPOCH + MINUTE);
    pair_now++;
    assert_int_equal(passing(&charge, 1, 3), 2);
}

static void a_clock_that_steps_back_neither_refills_nor_prolongs(void **state)
{
    for (enum algorithm algorithm = 0; algorithm <= ALGORITHM_CONCURRENCY; algorithm++) {
        pair_reset(state);
        struct limit limit = limit_numbered(0, algorithm);
        struct charge charge = charge_for(&limit, per(1, MINUTE), 0);
        assert_true(run(&charge, 1));
        pair_now -= DAY;
        assert_false(run(&charge, 1));
        pair_now += 3 * MINUTE;
        pair_expire();
        assert_int_equal(pair_command("DBSIZE"), 0);
        assert_true(run(&charge, 1));
    }
}

static void state_that_cannot_be_decoded_counts_as_absent(void **state)
{
    const char *spoilers[] = {"SET %s 5", "SET %s 12345678901234567890123", "RPUSH %s a", "HSET %s a b"};
    for (enum algorithm algorithm = 0; algorithm <= ALGORITHM_CONCURRENCY; algorithm++) {
        for (size_t i = 0; i < COUNT_OF(spoilers); i++) {
            pair_reset(state);
            struct limit limit = limit_numbered(0, algorithm);
            struct charge charge = charge_for(&limit, per(1, MINUTE), 0);
            pair_command(spoilers[i], pair_key(&charge));
            assert_int_equal(passing(&charge, 1, 2), 1);
            assert_true(pair_command("PTTL %s", pair_key(&charge)) > 0);
        }
    }
}

static void the_largest_call_is_one_atomic_step(void **state)
{
    for (enum algorithm algorithm = 0; algorithm <= ALGORITHM_CONCURRENCY; algorithm++) {
        pair_reset(state);
        struct limit limit = limit_numbered(0, algorithm);
        static struct charge charges[SCRIPT_MOST_CHARGES];
        for (size_t i = 0; i < COUNT_OF(charges); i++)
            charges[i] = charge_for(&limit, per((int64_t)(COUNT_OF(charges) - i), HOUR), i);
        struct charge *last = &charges[COUNT_OF(charges) - 1];
        assert_true(run(last, 1));
        assert_false(run(charges, COUNT_OF(charges)));
        assert_int_equal(pair_command("DBSIZE"), 1);
        last->action = CHARGE_RESET;
        assert_true(run(last, 1));
        last->action = CHARGE_TAKE;
        assert_true(run(charges, COUNT_OF(charges)));
        assert_int_equal(pair_command("DBSIZE"), COUNT_OF(charges));
    }
}

static void a_slot_lapses_unless_it_is_renewed_or_assigned(void **state)
{
    (void)state;
    struct limit limit = limit_numbered(0, ALGORITHM_CONCURRENCY);
    limit.job = &(struct job){.expires = HOUR};
    struct charge slots[] = {charge_for(&limit, per(3, 0), 0), charge_for(&limit, per(3, 0), 0),
                             charge_for(&limit, per(3, 0), 0)};
    assert_true(run(slots, 3));
    slots[0].action = CHARGE_READ;
    slots[1].action = CHARGE_FORCE;
    slots[2].action = CHARGE_ASSIGN;
    pair_now += SECOND;
    assert_true(run(&slots[1], 2));

    int64_t ends[] = {LEASE_LENGTH, SECOND + LEASE_LENGTH, SECOND + HOUR};
    for (int i = 0; i < 6; i++) {
        pair_now = PAIR_EPOCH + ends[i / 2] - 1 + i % 2;
        pair_expire();
        run(slots, 1);
        assert_int_equal(slots[0].state.used, 3 - (i + 1) / 2);
    }
}

#define TEST(name) cmocka_unit_test_setup(name, pair_reset)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_refusal_spends_no_other_limit),
        TEST(a_refusal_writes_nothing),
        TEST(a_shadow_refuses_nothing_and_counts_only_what_passed),
        TEST(count_refused_counts_what_another_limit_refuses),
        TEST(a_raised_window_keeps_its_tally),
        TEST(gcra_keeps_a_pace_finer_than_a_millisecond),
        TEST(gcra_keeps_fractions_of_a_microsecond),
        TEST(a_month_ends_with_the_calendar),
        TEST(a_sliding_window_weighs_the_one_before),
        TEST(a_block_is_not_extended_and_ends_with_a_fresh_counter),
        TEST(a_clock_that_steps_back_neither_refills_nor_prolongs),
        TEST(state_that_cannot_be_decoded_counts_as_absent),
        TEST(the_largest_call_is_one_atomic_step),
        TEST(a_slot_lapses_unless_it_is_renewed_or_assigned),
    };
    return cmocka_run_group_tests(tests, pair_start, pair_stop);
}
