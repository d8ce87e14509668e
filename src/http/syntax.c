#include "syntax.h"

#include "catraca/http/message.h"

/* One mark for each byte value, 32 to a row. */
const char http_token_marks[256] = "................................"
                                   ".t.ttttt..tt.tt.tttttttttt......"
                                   ".tttttttttttttttttttttttttt...tt"
                                   "ttttttttttttttttttttttttttt.t.t.";

bool http_is_token(slice text)
{
    return text.length && http_skip_token(text.data, text.data + text.length) == text.data + text.length;
}

bool http_is_field_value(slice text)
{
    return !text.length ||
           http_skip_field_value(text.data, text.data + text.length) == text.data + text.length;
}

bool http_list_has(slice list, slice token)
{
    while (list.data)
        if (slice_equal_nocase(slice_trim(slice_cut(&list, ',')), token))
            return true;
    return false;
}
