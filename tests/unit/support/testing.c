#include "testing.h"

void check_slice(slice actual, const char *expected, const char *file, int line)
{
    if (actual.data && slice_equal(actual, slice_of(expected)))
        return;
    slice shown = actual.data ? actual : SLICE("(absent)");
    print_error("\"%.*s\" != \"%s\"\n", SLICE_ARGS(shown), expected);
    _fail(file, line);
}
