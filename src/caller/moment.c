#include "moment.h"

#include "catraca/config/units.h"

#include <time.h>

#define YEAR_10000 INT64_C(253402300800)

/* A smaller number is likelier a date such as 20300131, or a duration that lacks its unit. */
#define LEAST_UNIX_TIME 1e8

static const char *parse_fraction(const char *at, int64_t *fraction)
{
    if (*at != '.')
        return at;
    int64_t unit = SECOND;
    for (at++; *at >= '0' && *at <= '9'; at++)
        *fraction += (*at - '0') * (unit /= 10);
    return at;
}

static const char *parse_zone(const char *at, struct tm *parts)
{
    at += strspn(at, " ");
    return !strcasecmp(at, "z") || !strcasecmp(at, "utc") ? "" : strptime(at, "%z", parts);
}

/* A time of day needs its zone: guessing one would move an expiry by hours. A bare date is its start in UTC.
 */
static bool parse_calendar(const char *text, int64_t *moment)
{
    struct tm parts = {0};
    int64_t fraction = 0;
    const char *at = strptime(text, "%Y-%m-%d", &parts);
    if (at && (ascii_lower(*at) == 't' || *at == ' ')) {
        at = strptime(at + 1, "%H:%M:%S", &parts);
        at = at ? parse_fraction(at, &fraction) : NULL;
        at = at ? parse_zone(at, &parts) : NULL;
    }
    if (!at || *at)
        return false;
    int month = parts.tm_mon;
    long offset = parts.tm_gmtoff;
    *moment = (timegm(&parts) - offset) * SECOND + fraction;
    return parts.tm_mon == month; /* 30 February would have moved it */
}

bool moment_parse(const json_t *value, int64_t now, int64_t *moment)
{
    slice text = slice_of_json(value);
    int64_t number = 0;
    if (!value || json_is_null(value) || slice_equal_nocase(text, SLICE("never"))) {
        *moment = NEVER;
        return true;
    }
    if (json_is_number(value) || slice_to_integer(text, &number)) {
        double seconds = text.data ? (double)number : json_number_value(value);
        *moment = seconds >= LEAST_UNIX_TIME && seconds < (double)YEAR_10000
                      ? (int64_t)(seconds * 1000) * MILLISECOND
                      : 0;
    } else if (!text.data) {
        return false;
    } else if (!parse_calendar(text.data, moment)) {
        *moment = duration_parse(text, &number) && number < YEAR_10000 * SECOND ? now + number : 0;
    }
    return *moment >= SECOND && *moment < YEAR_10000 * SECOND;
}

json_t *moment_to_json(int64_t moment)
{
    char text[TIMESTAMP_SIZE];
    return moment == NEVER ? json_null() : json_string(clock_format(moment, text).data);
}
