#include "catraca/base/arena.h"
#include "catraca/base/block.h"

#include "support/testing.h"

static void pieces_are_aligned_and_apart(void **state)
{
    (void)state;
    enum { COUNT = 250, STEP = 2 * BLOCK_SIZE / COUNT + 1 };
    struct arena arena = {0};
    uint8_t *pieces[COUNT], expected[COUNT * STEP];
    for (size_t i = 0; i < COUNT; i++) {
        pieces[i] = arena_take(&arena, i * STEP);
        assert_non_null(pieces[i]);
        assert_int_equal((uintptr_t)pieces[i] % 8, 0);
        memset(pieces[i], (int)i, i * STEP);
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_memory_equal(pieces[i], memset(expected, (int)i, i * STEP), i * STEP);
    arena_free(&arena);
}

static void arrays_are_zeroed_and_impossible_sizes_refused(void **state)
{
    (void)state;
    struct arena arena = {0};
    static const int zeros[100];
    assert_memory_equal(arena_array(&arena, COUNT_OF(zeros), sizeof *zeros), zeros, sizeof zeros);
    assert_null(arena_array(&arena, SIZE_MAX / 2 + 2, 2));
    assert_null(arena_take(&arena, SIZE_MAX));
    assert_null(arena_take(&arena, SIZE_MAX - 7));
    arena_free(&arena);
}

static void texts_end_in_a_nul_that_is_not_counted(void **state)
{
    (void)state;
    struct arena arena = {0};
    slice joined = arena_join(&arena, (slice[]){SLICE("a"), SLICE_NONE, slice_first(SLICE("bcd"), 2)}, 3);
    assert_int_equal(joined.length, 3);
    assert_string_equal(joined.data, "abc");
    assert_string_equal(arena_copy(&arena, SLICE_NONE).data, "");
    slice wide = arena_format(&arena, "%*d", 3 * BLOCK_SIZE, 7);
    assert_int_equal(wide.length, 3 * BLOCK_SIZE);
    assert_string_equal(slice_trim(wide).data, "7");
    arena_free(&arena);
}

/* The sanitizer is the judge of the last line. */
static void an_arena_may_live_in_its_own_memory(void **state)
{
    (void)state;
    struct arena first = {0}, *arena = arena_take(&first, sizeof *arena);
    *arena = first;
    assert_slice_equal(arena_copy(arena, SLICE("text")), "text");
    arena_free(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_are_aligned_and_apart),
        cmocka_unit_test(arrays_are_zeroed_and_impossible_sizes_refused),
        cmocka_unit_test(texts_end_in_a_nul_that_is_not_counted),
        cmocka_unit_test(an_arena_may_live_in_its_own_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
