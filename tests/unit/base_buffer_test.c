#include "catraca/base/block.h"
#include "catraca/base/buffer.h"

#include "support/testing.h"

#include <stdlib.h>

static void memory_is_held_only_with_bytes(void **state)
{
    (void)state;
    struct buffer buffer = {0};
    assert_slice_equal(buffer_contents(&buffer), "");
    buffer_add(&buffer, SLICE("a"));
    buffer_add(&buffer, SLICE_NONE);
    buffer_add_integer(&buffer, -12);
    buffer_add_format(&buffer, "<%s>", "b");
    buffer_consume(&buffer, 1);
    assert_slice_equal(buffer_contents(&buffer), "-12<b>");
    buffer_consume(&buffer, 6);
    assert_null(buffer.data);
}

static void bytes_leave_as_they_came_in_bounded_memory(void **state)
{
    (void)state;
    enum { MOST = 3 * BLOCK_SIZE };
    unsigned seed = 1;
    struct buffer buffer = {0};
    size_t added = 0, taken = 0;
    for (int turn = 0; turn < 2000; turn++) {
        size_t size = (size_t)rand_r(&seed) % (MOST - (added - taken) + 1);
        char *at = buffer_reserve(&buffer, size);
        while (size--)
            *at++ = (char)(added++ % 127);
        buffer_commit(&buffer, at);
        assert_int_equal(buffer_length(&buffer), added - taken);
        assert_true(buffer.capacity <= (size_t)6 * MOST);

        size = (added - taken) * (size_t)(rand_r(&seed) % 11) / 10;
        for (size_t i = 0; i < size; i++)
            if (buffer_contents(&buffer).data[i] != (char)(taken++ % 127))
                fail_msg("byte %zu is wrong", taken);
        buffer_consume(&buffer, size);
    }
    buffer_free(&buffer);
}

static void a_failure_is_remembered_until_the_buffer_is_freed(void **state)
{
    (void)state;
    struct buffer buffer = {0};
    buffer_add(&buffer, SLICE("kept"));
    assert_null(buffer_reserve(&buffer, SIZE_MAX));
    assert_slice_equal(buffer_contents(&buffer), "kept");
    buffer_consume(&buffer, 4);
    assert_true(buffer.failed);
    buffer_free(&buffer);
    assert_false(buffer.failed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_is_held_only_with_bytes),
        cmocka_unit_test(bytes_leave_as_they_came_in_bounded_memory),
        cmocka_unit_test(a_failure_is_remembered_until_the_buffer_is_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
