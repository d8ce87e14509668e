/* Durations and rates stay within their bounds, and a rate reads back as it is written. */
#include "fuzz.h"

#include "catraca/config/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    slice text = {(const char *)data, size};
    int64_t number;
    require(!duration_parse(text, &number) || (number >= 0 && number <= DURATION_MAX));
    require(!count_parse(text, &number) || number >= 0);

    struct rate rate, again;
    const char *error;
    if (!rate_parse(text, &rate, &error)) {
        require(error[0]);
        return 0;
    }
    require(rate.unlimited || (rate.count > 0 && rate.burst > 0 && rate.period >= MILLISECOND));
    struct buffer written = {0};
    rate_write(&rate, &written);
    require(rate_parse(buffer_contents(&written), &again, &error));
    require(again.count == rate.count && again.burst == rate.burst && again.period == rate.period &&
            again.months == rate.months);
    buffer_free(&written);
    return 0;
}
