#include "catraca/base/clock.h"

#include "support/testing.h"

#include <stdlib.h>
#include <time.h>

static void times_are_written_in_utc_to_the_millisecond(void **state)
{
    (void)state;
    setenv("TZ", "BRT3", 1);
    tzset();
    char storage[TIMESTAMP_SIZE];
    int64_t leap_day = 1709251199 * SECOND;
    assert_slice_equal(clock_format(0, storage), "1970-01-01T00:00:00.000Z");
    assert_slice_equal(clock_format(leap_day + 999999, storage), "2024-02-29T23:59:59.999Z");
    assert_slice_equal(clock_format(leap_day + 7 * MILLISECOND, storage), "2024-02-29T23:59:59.007Z");
    assert_slice_equal(clock_format(leap_day + SECOND, storage), "2024-03-01T00:00:00.000Z");
    assert_string_equal(clock_format(4102444800 * SECOND, storage).data, "2100-01-01T00:00:00.000Z");
}

static int64_t system_microseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void both_clocks_count_microseconds(void **state)
{
    (void)state;
    int64_t before = system_microseconds(CLOCK_MONOTONIC), steady = clock_steady();
    assert_in_range(steady, before, system_microseconds(CLOCK_MONOTONIC));
    assert_true(llabs(clock_wall() - system_microseconds(CLOCK_REALTIME)) < HOUR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_written_in_utc_to_the_millisecond),
        cmocka_unit_test(both_clocks_count_microseconds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
