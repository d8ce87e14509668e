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
        size_t plain = 0;
        unsigned char c = 0;
        while (plain < text.length && (c = (unsigned char)text.data[plain]) >= ' ' && c < 0x80 && c != '"' &&
               c != '\\')
            plain++;
        buffer_add(out, slice_first(text, plain));
        text = slice_skip(text, plain);
        if (!text.length)
            return;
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
