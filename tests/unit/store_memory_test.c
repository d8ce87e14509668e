/* What only the memory store has: a bound, eviction, and threads. */
#include "support/store_pair.h"
#include "support/testing.h"

#include "store/map.h"

#include <pthread.h>
#include <stdlib.h>

enum { BOUND = 200, FLOOD = 100 * BOUND, FIRST_STRANGER = 1000000, THREADS = 4, SHARED_LIMIT = 5000 };

static struct store_memory *memory;
static _Thread_local struct rule_cache rules;

static int start_over(void **state)
{
    (void)state;
    store_memory_destroy(memory);
    memory = store_memory_create(&(struct store_settings){.max_keys = BOUND});
    pair_now = PAIR_EPOCH;
    return 0;
}

static struct limit hourly(size_t index, enum algorithm algorithm, int64_t count)
{
    struct limit limit = limit_numbered(index, algorithm);
    limit.rate = (struct rate){.count = count, .burst = count, .period = HOUR};
    return limit;
}

static bool run(struct charge *charges, size_t count)
{
    struct store_call call = {.charges = charges, .count = count};
    memory_charge(memory, &rules, &call, false, pair_clock);
    return call_is_admitted(&call);
}

/* How many pass when each of `count` keys sends `each` requests. */
static int send_from(const struct limit *limit, uint64_t first, size_t count, int each)
{
    int passed = 0;
    for (uint64_t key = first; key < first + count; key++) {
        for (int i = 0; i < each; i++) {
            struct charge charge = charge_for(limit, limit->rate, key);
            passed += run(&charge, 1);
        }
    }
    return passed;
}

static int remembered(const struct limit *limit, uint64_t first, size_t count)
{
    int found = 0;
    for (uint64_t key = first; key < first + count; key++) {
        struct charge charge = charge_for(limit, limit->rate, key);
        charge.action = CHARGE_READ;
        run(&charge, 1);
        found += charge.state.used || charge.state.backlog;
    }
    return found;
}

static void a_flood_neither_washes_out_an_offender_nor_frees_a_newcomer(void **state)
{
    for (enum algorithm algorithm = 0; algorithm <= ALGORITHM_SLIDING_WINDOW; algorithm++) {
        start_over(state);
        struct limit limit = hourly(0, algorithm, 3);
        assert_int_equal(send_from(&limit, 0, 5, 3), 15);
        assert_int_equal(send_from(&limit, FIRST_STRANGER, FLOOD, 1), FLOOD);
        assert_int_equal(remembered(&limit, FIRST_STRANGER, FLOOD), BOUND - 5);
        assert_int_equal(send_from(&limit, 0, 5, 1), 0);
        assert_int_equal(send_from(&limit, 100, 2 * BOUND, 5), 2 * BOUND * 3);
    }
}

static void a_block_outlasts_a_flood_of_heavier_keys(void **state)
{
    (void)state;
    struct limit limit = hourly(0, ALGORITHM_GCRA, 2);
    limit.block_for = MINUTE;
    assert_int_equal(send_from(&limit, 0, 1, 3), 2);
    send_from(&limit, FIRST_STRANGER, FLOOD, 2);
    assert_int_equal(send_from(&limit, 0, 1, 1), 0);
}

static void expired_keys_go_before_any_live_one(void **state)
{
    (void)state;
    struct limit limit = hourly(0, ALGORITHM_GCRA, 10);
    send_from(&limit, FIRST_STRANGER, 2, 1);
    send_from(&limit, 0, BOUND - 2, 2);
    pair_now += HOUR / 10 + SECOND;
    send_from(&limit, BOUND - 2, 2, 1);
    assert_int_equal(remembered(&limit, 0, BOUND), BOUND);
}

static void a_flood_on_one_limit_leaves_the_others_alone(void **state)
{
    (void)state;
    struct limit quiet = hourly(0, ALGORITHM_GCRA, 10), flooded = hourly(1, ALGORITHM_GCRA, 1);
    send_from(&quiet, 0, BOUND, 1);
    send_from(&flooded, 0, FLOOD, 2);
    assert_int_equal(remembered(&quiet, 0, BOUND), BOUND);
}

static void held_slots_are_never_dropped(void **state)
{
    (void)state;
    struct limit slots = hourly(1, ALGORITHM_CONCURRENCY, 2), counter = hourly(0, ALGORITHM_GCRA, 1);
    assert_int_equal(send_from(&slots, 0, BOUND, 1), BOUND);
    assert_int_equal(send_from(&slots, FIRST_STRANGER, BOUND, 1), 0);
    struct charge both[] = {charge_for(&counter, counter.rate, 0),
                            charge_for(&slots, slots.rate, FIRST_STRANGER)};
    assert_false(run(both, 2));
    assert_int_equal(send_from(&slots, 0, BOUND, 2), BOUND);
    pair_now += LEASE_LENGTH;
    assert_true(run(both, 2));
}

/* Half of the threads name the buckets in the other order. */
static void *contend(void *argument)
{
    int *passed = argument, wide = *passed;
    struct limit limits[] = {hourly(0, ALGORITHM_GCRA, SHARED_LIMIT),
                             hourly(1, ALGORITHM_FIXED_WINDOW, 2 * SHARED_LIMIT)};
    struct charge charges[2];
    charges[!wide] = charge_for(&limits[0], limits[0].rate, 0);
    charges[wide] = charge_for(&limits[1], limits[1].rate, 0);
    *passed = 0;
    for (int i = 0; i < SHARED_LIMIT; i++)
        *passed += run(charges, 2);
    return NULL;
}

static void threads_on_the_same_buckets_admit_exactly_the_limit(void **state)
{
    (void)state;
    store_memory_destroy(memory);
    memory = store_memory_create(&(struct store_settings){.max_keys = 1000000});
    pthread_t threads[THREADS];
    int passed[THREADS], total = 0;
    for (int i = 0; i < THREADS; i++) {
        passed[i] = i % 2;
        assert_int_equal(pthread_create(&threads[i], NULL, contend, &passed[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        total += passed[i];
    }
    assert_int_equal(total, SHARED_LIMIT);
    struct limit wide = hourly(1, ALGORITHM_FIXED_WINDOW, 2 * SHARED_LIMIT);
    assert_int_equal(send_from(&wide, 0, 1, 2 * SHARED_LIMIT), SHARED_LIMIT);
}

/* Few distinct hashes make long runs, some of which wrap around the table's end. */
static void the_map_agrees_with_a_list_and_gives_memory_back(void **state)
{
    (void)state;
    unsigned short seed[3] = {1, 2, 3};
    bool present[500] = {0};
    struct map map = {0};
    for (int step = 0; step < 40000; step++) {
        uint64_t number = (uint64_t)nrand48(seed) % COUNT_OF(present);
        struct map_key key = {~(number % 61 << 58), number};
        void *entry = map_find(&map, key);
        assert_int_equal(entry != NULL, present[number]);
        present[number] = step < 30000 && !entry;
        if (entry)
            map_remove(&map, entry);
        else if (present[number])
            assert_non_null(map_add(&map, key, sizeof key));
        map_shrink(&map);
    }
    assert_int_equal(map.count, 0);
    assert_in_range(map.capacity, 0, 20);
    map_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_neither_washes_out_an_offender_nor_frees_a_newcomer),
        cmocka_unit_test_setup(a_block_outlasts_a_flood_of_heavier_keys, start_over),
        cmocka_unit_test_setup(expired_keys_go_before_any_live_one, start_over),
        cmocka_unit_test_setup(a_flood_on_one_limit_leaves_the_others_alone, start_over),
        cmocka_unit_test_setup(held_slots_are_never_dropped, start_over),
        cmocka_unit_test(threads_on_the_same_buckets_admit_exactly_the_limit),
        cmocka_unit_test(the_map_agrees_with_a_list_and_gives_memory_back),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    store_memory_destroy(memory);
    return failures;
}
