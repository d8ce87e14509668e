#include "path.h"

#include "spelling.h"

static bool is_dot_segment(slice segment)
{
    return slice_equal(segment, SLICE(".")) || slice_equal(segment, SLICE(".."));
}

bool path_has_dot_segment(slice folded)
{
    const char *start = folded.data, *end = start + folded.length;
    for (const char *at = start;; at++) {
        bool separates = at == end || *at == '/' || *at == '\\';
        if ((separates || *at == ';' || *at == '\0') && is_dot_segment(slice_between(start, at)))
            return true;
        if (at == end)
            return false;
        if (separates)
            start = at + 1;
    }
}

/* RFC 3986, 5.2.4. `path` opens the target and starts with a slash; it becomes the resolved one. */
static bool resolve_dot_segments(struct facts *facts, slice *path)
{
    char *resolved = arena_take(facts->arena, facts->target.length), *at = resolved;
    if (!resolved)
        return false;
    for (slice rest = slice_skip(*path, 1); rest.data;) {
        slice segment = slice_cut(&rest, '/');
        if (!is_dot_segment(segment)) {
            *at++ = '/';
            at = slice_put(at, segment);
            continue;
        }
        if (segment.length == 2 && at > resolved)
            at = memrchr(resolved, '/', (size_t)(at - resolved));
        if (!rest.data)
            *at++ = '/';
    }
    facts->target = slice_between(resolved, slice_put(at, slice_skip(facts->target, path->length)));
    *path = slice_between(resolved, at);
    return true;
}

static bool has_plain_dot_segment(slice path)
{
    while (path.data)
        if (is_dot_segment(slice_cut(&path, '/')))
            return true;
    return false;
}

/* Folds a segment and drops its parameters. */
static enum facts_fault fold_segment(struct arena *arena, slice *segment)
{
    slice parameters = *segment, bare = slice_cut(&parameters, ';');
    slice whole = spelling_fold(arena, *segment);
    *segment = parameters.data ? spelling_fold(arena, bare) : whole;
    if (!whole.data || !segment->data)
        return FACTS_NO_MEMORY;
    return path_has_dot_segment(whole) ? FACTS_BAD_PATH : FACTS_FINE;
}

static enum facts_fault split(struct facts *facts, slice path, size_t slashes, bool plain)
{
    slice *segments = arena_take(facts->arena, slashes * sizeof *segments);
    if (!segments)
        return FACTS_NO_MEMORY;
    facts->segments = segments;
    for (slice rest = slice_skip(path, 1); rest.data;) {
        slice segment = slice_cut(&rest, '/');
        enum facts_fault fault = plain ? FACTS_FINE : fold_segment(facts->arena, &segment);
        if (fault)
            return fault;
        if (segment.length)
            segments[facts->segment_count++] = segment;
    }
    return FACTS_FINE;
}

enum facts_fault path_read(struct facts *facts)
{
    facts->target = facts->query = facts->request->target;
    slice path = slice_cut(&facts->query, '?');
    if (slice_equal(facts->target, SLICE("*")))
        return FACTS_FINE;

    /* Neither `#` nor `\` belongs in a path, and servers differ on where they end a segment. */
    if (!slice_starts_with(path, SLICE("/")) || memchr(facts->target.data, '#', facts->target.length))
        return FACTS_BAD_PATH;
    size_t slashes = 1;
    bool plain = true, dotted = false;
    for (size_t i = 1; i < path.length; i++) {
        char c = path.data[i];
        if (c == '\\' || c == '\0')
            return FACTS_BAD_PATH;
        slashes += c == '/';
        plain &= spelling_is_plain(c) && c != ';';
        dotted |= c == '.' && path.data[i - 1] == '/';
    }
    if (!dotted || !has_plain_dot_segment(path))
        return split(facts, path, slashes, plain);

    /* A disguised dot segment is refused even where a plain one would remove it. */
    for (slice rest = path; !plain && rest.data;) {
        slice segment = slice_cut(&rest, '/');
        enum facts_fault fault = is_dot_segment(segment) ? FACTS_FINE : fold_segment(facts->arena, &segment);
        if (fault)
            return fault;
    }
    return resolve_dot_segments(facts, &path) ? split(facts, path, slashes, plain) : FACTS_NO_MEMORY;
}
