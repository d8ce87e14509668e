#include "catraca/base/json_write.h"

#include "json_scan.h"

static void write_escape(struct buffer *out, unsigned char c)
{
    static const char hex[] = "0123456789abcdef";
    static const char letters[] = {['"'] = '"', ['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
    if (letters[c])
        buffer_add(out, (slice){(char[]){'\\', letters[c]}, 2});
    else
        buffer_add(out, (slice){(char[]){'\\', 'u', '0', '0', hex[c >> 4], hex[c & 15]}, 6});
}

void json_write_escaped(struct buffer *out, slice text)
{
    while (text.length) {
        slice plain = slice_between(text.data, json_scan_up_to(text.data, text.data + text.length, 0x7F));
        buffer_add(out, plain);
        text = slice_skip(text, plain.length);
        if (!text.length)
            return;
        unsigned char c = (unsigned char)text.data[0];
        if (c >= 0x80) {
            buffer_add(out, utf8_take(&text));
        } else {
            write_escape(out, c);
            text = slice_skip(text, 1);
        }
    }
}

void json_write_string(struct buffer *out, slice text)
{
    buffer_add(out, SLICE("\""));
    json_write_escaped(out, text);
    buffer_add(out, SLICE("\""));
}
