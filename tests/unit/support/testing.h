/* cmocka, with the headers that it needs first, and what our tests add to it. */
#pragma once

#include "catraca/base/slice.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define assert_slice_equal(actual, expected) check_slice(actual, expected, __FILE__, __LINE__)

void check_slice(slice actual, const char *expected, const char *file, int line);
