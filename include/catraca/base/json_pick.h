/* Picks values out of JSON that streams by in pieces, holding nothing but those values.
 * The stream may be one document or many: NDJSON, or the elements of an array that no pointer indexes.
 * It is not validated, so a `NaN` or a great depth elsewhere in a document hides nothing. */
#pragma once

#include "catraca/base/buffer.h"
#include "catraca/base/json_span.h"

/* The owner sets the first two members of a zeroed pick, and the rest is the picker's. */
struct json_pick {
    slice pointer;     /* valid, but for its bounds */
    size_t max_length; /* a longer value is found, but not kept */

    bool found, copying, too_long;
    size_t steps, matched; /* of the pointer: all, and those that lead to where the picker is */
    slice step;            /* the one after those */
    slice clue;            /* a name that any document with this value spells out; or empty */
    const char *from;      /* while copying: in the present piece */
    struct buffer value;
};

enum {
    JSON_PICK_MAX_STEPS = JSON_POINTER_MAX_STEPS + 2, /* room to put a prefix on a pointer from a conf */
    JSON_PICK_MAX_NAME = JSON_POINTER_MAX_LENGTH + 1, /* a longer name, with its quotes, matches no step */
};

struct json_picker {
    struct json_pick *picks;
    size_t pick_count;
    void (*document)(struct json_picker *picker);

    bool splits_arrays;
    bool in_string, in_word, escaped, wants_name;
    size_t depth;                         /* of the containers that some pointer leads into */
    int64_t indexes[JSON_PICK_MAX_STEPS]; /* in each of those: the next element, or -1 in an object */
    size_t skipped;                       /* containers open inside those */
    size_t name_length;                   /* of a name that the last piece ended in */
    char name[JSON_PICK_MAX_NAME];
};

/* Borrows `picks`. `document` is called at the end of each document in which any of them was found. */
void json_picker_init(struct json_picker *picker, struct json_pick *picks, size_t count,
                      void (*document)(struct json_picker *picker));
void json_picker_read(struct json_picker *picker, slice piece);

/* The start of `text`, as far as a quick search shows that no document wholly inside it has any pick. */
slice json_picker_barren_start(const struct json_picker *picker, slice text);

/* Ends the document, even half way, and makes ready for another. */
void json_picker_finish(struct json_picker *picker);
void json_picker_free(struct json_picker *picker);

/* During `document`: the value's span, or SLICE_NONE if it is absent, too long or not valid. */
slice json_pick_span(const struct json_pick *pick);
