#include "http1_cases.h"

static void check_case(slice method, const struct http1_case *expected)
{
    slice input = expected->input;
    struct replay whole = replay_run(input, method, ALL_AT_ONCE);
    if (whole.ending != expected->ending)
        fail_msg("%d, not %d, for: %.*s", whole.ending, expected->ending, SLICE_ARGS(input));
    assert_slice_equal(buffer_contents(&whole.wire), expected->output);
    for (size_t cut = 0; cut < input.length; cut++)
        if (!replay_agrees(&whole, input, (struct arrival){cut, SIZE_MAX}, expected->ending))
            fail_msg("it differs when cut at %zu: %.*s", cut, SLICE_ARGS(input));
    if (!replay_is_sound(input, method, (struct arrival){0, 1}))
        fail_msg("it differs byte by byte, or once written: %.*s", SLICE_ARGS(input));
    replay_free(&whole);
}

void check_cases(slice method, const struct http1_case *cases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        check_case(method, &cases[i]);
}

int ending_of_repeated(const char *before, const char *repeated, size_t count, const char *after)
{
    struct buffer input = {0};
    buffer_add(&input, slice_of(before));
    while (count--)
        buffer_add(&input, slice_of(repeated));
    buffer_add(&input, slice_of(after));
    struct replay whole = replay_run(buffer_contents(&input), SLICE_NONE, ALL_AT_ONCE);
    assert_true(replay_is_sound(buffer_contents(&input), SLICE_NONE, (struct arrival){0, 509}));
    replay_free(&whole);
    buffer_free(&input);
    return whole.ending;
}
