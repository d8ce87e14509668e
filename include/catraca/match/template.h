/* Text with `{name}` placeholders, for header values, labels and JSON bodies.
 * Each placeholder learns, when compiled, how it must be escaped for where it lands. */
#pragma once

#include "catraca/base/buffer.h"
#include "catraca/match/facts.h"

/* The placeholders that are not facts. A negative number or a SLICE_NONE has no value on this occasion. */
struct template_values {
    slice name, request_id, reason;
    int64_t limit, burst, window, count, remaining, reset, retry_after, status;
    const struct pattern *own; /* as for facts_get */
};

struct template;

/* `facts` is NULL for a request that could not be parsed. */
void template_write(const struct template *template, struct facts *facts,
                    const struct template_values *values, struct buffer *out);

/* The same, into `arena`; constant text is not copied. SLICE_NONE when memory is out. */
MUST_USE slice template_render(const struct template *template, struct facts *facts,
                               const struct template_values *values, struct arena *arena);
