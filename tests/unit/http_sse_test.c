#include "catraca/base/buffer.h"
#include "catraca/http/sse.h"

#include "support/testing.h"

static void feed(struct sse_reader *reader, slice piece, struct buffer *seen)
{
    slice data;
    for (enum sse_step step; (step = sse_read(reader, &piece, &data)) != SSE_NEEDS_MORE;)
        buffer_add(seen, step == SSE_DATA ? data : SLICE("|"));
    assert_int_equal(piece.length, 0);
}

/* `expected` has a bar after each event. */
static void check(slice stream, const char *expected)
{
    for (size_t split = 0; split <= stream.length; split++) {
        struct sse_reader reader = {0};
        struct buffer seen = {0};
        feed(&reader, slice_first(stream, split), &seen);
        feed(&reader, slice_skip(stream, split), &seen);
        assert_slice_equal(buffer_contents(&seen), expected);
        buffer_free(&seen);
    }
}

static void lines_end_in_any_of_three_ways(void **state)
{
    (void)state;
    check(SLICE("data: a\n\ndata: b\r\n\r\ndata: c\r\rdata: d\r\n\ndata: e\n\r"), "a|b|c|d|e|");
    check(SLICE("data: a\r\ndata: b\rdata: c\n\n"), "a\nb\nc|");
}

static void only_one_space_is_dropped(void **state)
{
    (void)state;
    check(SLICE("data:a\n\ndata:  b: c \n\n"), "a| b: c |");
}

static void a_data_line_may_be_empty(void **state)
{
    (void)state;
    check(SLICE("data\n\ndata:\ndata\n\ndata: \n\n"), "|\n||");
}

static void other_lines_are_ignored(void **state)
{
    (void)state;
    check(
        SLICE(": data: x\n\nevent: data\nid: 1\ndat\ndatas: x\nData: x\n data: x\ndata: a\nd\ndata: b\n\n\n"),
        "a\nb|");
}

static void only_a_leading_bom_is_dropped(void **state)
{
    (void)state;
    check(SLICE("\uFEFFdata: a\n\n\uFEFFdata: b\n\n"), "a|");
    check(SLICE("\xEF\xBB"
                "data: a\n\ndata: b\n\n"),
          "b|");
}

static void a_line_has_no_bound(void **state)
{
    (void)state;
    struct buffer stream = {0}, expected = {0};
    buffer_add_format(&stream, ":%03000d\rdata:%03000d\r\r", 0, 1);
    buffer_add_format(&expected, "%03000d|%c", 1, 0);
    check(buffer_contents(&stream), expected.data);
    buffer_free(&stream);
    buffer_free(&expected);
}

static void only_whole_events_are_passed(void **state)
{
    (void)state;
    struct sse_reader reader = {.state = SSE_IN_NAME};
    assert_int_equal(sse_pass_events(&reader, SLICE("a\n\nb\n\nc\nd\n")), 6);
    assert_int_equal(sse_pass_events(&reader, SLICE("a\r\n\r\nb\r\n")), 5);
    assert_int_equal(sse_pass_events(&reader, SLICE("\r\na\r\n")), 0);

    struct buffer seen = {0};
    feed(&reader, SLICE("data: a\n"), &seen);
    assert_false(sse_is_between_events(&reader));
    feed(&reader, SLICE("\n"), &seen);
    assert_true(sse_is_between_events(&reader));
    buffer_free(&seen);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_end_in_any_of_three_ways), cmocka_unit_test(only_one_space_is_dropped),
        cmocka_unit_test(a_data_line_may_be_empty),       cmocka_unit_test(other_lines_are_ignored),
        cmocka_unit_test(only_a_leading_bom_is_dropped),  cmocka_unit_test(a_line_has_no_bound),
        cmocka_unit_test(only_whole_events_are_passed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
