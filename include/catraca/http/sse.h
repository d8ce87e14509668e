/* Finds the data of server-sent events in a stream of pieces, as the HTML standard reads it, holding none. */
#pragma once

#include "catraca/base/slice.h"

/* Zeroed at the start of a stream. */
struct sse_reader {
    enum { SSE_IN_BOM, SSE_IN_NAME, SSE_AFTER_COLON, SSE_IN_DATA, SSE_IN_OTHER } state;
    size_t matched; /* bytes of the BOM, or of the name `data` */
    bool after_cr, has_data;
};

enum sse_step {
    SSE_NEEDS_MORE, /* the piece is used up */
    SSE_DATA,       /* `data` is the next part of this event's data, valid while the piece is */
    SSE_EVENT_END,  /* of an event that had data */
};

/* Takes from the front of `piece`. Call it until it needs more. */
enum sse_step sse_read(struct sse_reader *reader, slice *piece, slice *data);

/* Between events, and only then, the reader may pass over the whole ones that `text` starts with. */
bool sse_is_between_events(const struct sse_reader *reader);

/* Returns how many bytes of `text` it passed. */
size_t sse_pass_events(struct sse_reader *reader, slice text);
