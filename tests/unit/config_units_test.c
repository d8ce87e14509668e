#include "support/testing.h"

#include "catraca/config/units.h"

static void durations_have_their_usual_spellings(void **state)
{
    (void)state;
    const struct {
        const char *text;
        int64_t value;
    } rows[] = {{"250ms", 250 * MILLISECOND},
                {"30s", 30 * SECOND},
                {" 30 Seconds ", 30 * SECOND},
                {"5min", 5 * MINUTE},
                {"5m", 5 * MINUTE},
                {"1h30m", 90 * MINUTE},
                {"1.5 hrs", 90 * MINUTE},
                {"90d", 90 * DAY},
                {"2w", 14 * DAY},
                {"0", 0},
                {"3660d", DURATION_MAX}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        int64_t duration;
        assert_true(duration_parse(slice_of(rows[i].text), &duration));
        assert_int_equal(duration, rows[i].value);
    }
}

static void a_doubtful_duration_is_refused(void **state)
{
    (void)state;
    const char *const texts[] = {
        "",       "30",       "s",    "-1s",      "1M",    "1,5s",      "1.s",
        "1.2.3s", "1s later", "1h30", "0.0001ms", "3661d", "3660d 1ms", "99999999999999999999s"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (duration_parse(slice_of(texts[i]), &(int64_t){0}))
            fail_msg("%s is taken", texts[i]);
}

static void rates_are_read_and_written(void **state)
{
    (void)state;
    const struct {
        const char *text, *written;
        int64_t count, burst, period;
        int months;
    } rows[] = {
        {"60/min", "60/min", 60, 60, MINUTE, 0},
        {"20 / 5 minutes", "20/5min", 20, 20, 5 * MINUTE, 0},
        {"300/min burst 60", "300/min burst 60", 300, 60, MINUTE, 0},
        {"10r/s, burst=20", "10/s burst 20", 10, 20, SECOND, 0},
        {"45,000,000 requests per minute", "45000000/min", 45000000, 45000000, MINUTE, 0},
        {"10_000/month", "10000/month", 10000, 10000, 30 * DAY, 1},
        {"1/30d", "1/30day", 1, 1, 30 * DAY, 0},
        {"1/Year", "1/year", 1, 1, 365 * DAY, 12},
        {"1/1.5s", "1/1500ms", 1, 1, 1500 * MILLISECOND, 0},
        {"1000000000000/ms", "1000000000000/ms", RATE_MAX_COUNT, RATE_MAX_COUNT, MILLISECOND, 0},
        {"Unlimited", "unlimited", 0, 0, 0, 0},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct rate rate;
        const char *error;
        struct buffer out = {0};
        assert_true(rate_parse(slice_of(rows[i].text), &rate, &error));
        rate_write(&rate, &out);
        assert_slice_equal(buffer_contents(&out), rows[i].written);
        assert_true(rate.count == rows[i].count && rate.burst == rows[i].burst &&
                    rate.period == rows[i].period && rate.months == rows[i].months);
        buffer_free(&out);
    }
}

static void a_faulty_rate_says_why(void **state)
{
    (void)state;
    const char *const rows[][2] = {{"0/min", "from 1 to"},
                                   {"1/min burst 0", "from 1 to"},
                                   {"1000000000001/s", "from 1 to"},
                                   {"60", "a count and a period"},
                                   {"1.000/min", "whole number"},
                                   {"1,00/min", "whole number"},
                                   {"-1/s", "whole number"},
                                   {"10k/s", "a count and a period"},
                                   {"1/M", "a period is in"},
                                   {"1/fortnight", "a period is in"},
                                   {"1/0s", "at least one"},
                                   {"1/0.5ms", "milliseconds"},
                                   {"1/min nodelay", "only a burst"},
                                   {"1/year burst 11", "ten years"}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const char *error;
        if (rate_parse(slice_of(rows[i][0]), &(struct rate){0}, &error) || !strstr(error, rows[i][1]))
            fail_msg("%s: %s", rows[i][0], error);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_have_their_usual_spellings),
        cmocka_unit_test(a_doubtful_duration_is_refused),
        cmocka_unit_test(rates_are_read_and_written),
        cmocka_unit_test(a_faulty_rate_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
