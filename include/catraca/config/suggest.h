/* Guesses what a misspelt name was meant to be. */
#pragma once

#include "catraca/base/slice.h"

/* The most alike of `names`, which end with NULL; or NULL when none is close. */
const char *nearest_name(slice word, const char *const *names);
