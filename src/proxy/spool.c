#include "spool.h"

#include "catraca/base/clock.h"
#include "catraca/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LARGE_PIECE = 8 * SPOOL_PIECE,
    SMALL_BODY = 64 * 1024,          /* always in memory */
    LARGE_BODY = 4 * 1024 * 1024,    /* never */
    MEMORY_BUDGET = 32 * 1024 * 1024 /* for all of the process's bodies between the two */
};

static atomic_size_t budgeted;

/* malloc returns a freed body's pages to the system, and taking them again costs as much as scanning the next
 * body. So a few are kept. Sanitizer builds keep none, which would hide a use after free. */
#ifdef CATRACA_SANITIZED
enum { MAX_SPARE_BYTES = 0 };
#else
enum { MAX_SPARE_BYTES = 16 * 1024 * 1024 };
#endif

static struct {
    pthread_mutex_t lock;
    struct buffer buffers[16];
    size_t bytes;
} spares = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void take_spare(struct buffer *empty, size_t size)
{
    pthread_mutex_lock(&spares.lock);
    for (size_t i = 0; i < COUNT_OF(spares.buffers) && !empty->data; i++) {
        if (spares.buffers[i].capacity > size && spares.buffers[i].capacity / 2 <= size) {
            *empty = spares.buffers[i];
            spares.buffers[i] = (struct buffer){0};
            spares.bytes -= empty->capacity;
        }
    }
    pthread_mutex_unlock(&spares.lock);
}

/* It takes an empty place, or else that of another spare, so that the spares follow the traffic's sizes. */
static void swap_with_spare(struct buffer *used)
{
    pthread_mutex_lock(&spares.lock);
    struct buffer *place = &spares.buffers[used->capacity % COUNT_OF(spares.buffers)];
    for (size_t i = 0; i < COUNT_OF(spares.buffers); i++)
        place = spares.buffers[i].data ? place : &spares.buffers[i];
    struct buffer old = *place;
    if (spares.bytes - old.capacity + used->capacity <= MAX_SPARE_BYTES) {
        spares.bytes += used->capacity - old.capacity;
        *place = (struct buffer){.data = used->data, .capacity = used->capacity};
        *used = old;
    }
    pthread_mutex_unlock(&spares.lock);
}

static bool may_use_memory(struct spool *spool, size_t size)
{
    if (size <= SMALL_BODY || size <= spool->budgeted)
        return true;
    if (size > LARGE_BODY)
        return false;
    size_t more = size - spool->budgeted;
    spool->budgeted = size;
    return atomic_fetch_add(&budgeted, more) + more <= MEMORY_BUDGET;
}

static void free_memory(struct spool *spool)
{
    if (spool->budgeted)
        atomic_fetch_sub(&budgeted, spool->budgeted);
    if (spool->memory.capacity > SMALL_BODY)
        swap_with_spare(&spool->memory);
    spool->budgeted = 0;
    buffer_free(&spool->memory);
}

static const char *directory(void)
{
    const char *path = getenv("TMPDIR");
    return path && *path ? path : P_tmpdir;
}

static bool write_all(int file, slice bytes)
{
    for (ssize_t count; bytes.length; bytes = slice_skip(bytes, (size_t)count))
        if ((count = write(file, bytes.data, bytes.length)) < 0)
            return false;
    return true;
}

static bool move_to_file(struct spool *spool)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/catraca-XXXXXX", directory());
    if ((spool->file = mkostemp(path, O_CLOEXEC)) < 0)
        return false;
    spool->has_file = true;
    bool moved = unlink(path) == 0 && write_all(spool->file, buffer_contents(&spool->memory));
    free_memory(spool);
    return moved;
}

bool spool_add(struct spool *spool, slice piece, size_t expected)
{
    static struct log_gate gate;
    size_t before = spool->length;
    spool->length += piece.length;
    size_t size = expected > spool->length ? expected : spool->length;
    if (!piece.length)
        return true;
    if (!spool->has_file && may_use_memory(spool, size)) {
        if (!before && size > SMALL_BODY)
            take_spare(&spool->memory, size);
        if (!buffer_reserve(&spool->memory, size - before)) /* all at once, so that nothing is copied again */
            return false;
        buffer_add(&spool->memory, piece);
        return true;
    }
    if ((spool->has_file || move_to_file(spool)) && write_all(spool->file, piece))
        return true;
    if (log_gate_pass(&gate, MINUTE))
        log_warn("cannot keep a large request body in %s: %s; set TMPDIR to a folder with room", directory(),
                 strerror(errno));
    return false;
}

void spool_free(struct spool *spool)
{
    free_memory(spool);
    if (spool->has_file)
        close(spool->file);
    spool->has_file = false;
}

/* Up to `size` bytes. SLICE_NONE if the file cannot be read. */
static slice bytes_at(const struct spool *spool, size_t offset, char *storage, size_t size)
{
    size_t left = spool->length - offset;
    if (!spool->has_file)
        return slice_first(slice_skip(buffer_contents(&spool->memory), offset), left < size ? left : size);
    ssize_t count = pread(spool->file, storage, size, (off_t)offset);
    return count > 0 || !left ? (slice){storage, count > 0 ? (size_t)count : 0} : SLICE_NONE;
}

static enum spool_step inflate_piece(struct spool_reader *reader, const struct spool *spool, char *storage,
                                     slice *piece)
{
    enum { EITHER_HEADER = 32 };
    z_stream *stream = &reader->stream;
    char compressed[SPOOL_PIECE / 4];
    slice input = bytes_at(spool, reader->offset, compressed, sizeof compressed);
    if (!input.data || (!reader->has_stream && inflateInit2(stream, MAX_WBITS + EITHER_HEADER) != Z_OK))
        return SPOOL_FAILED;
    reader->has_stream = true;
    if (reader->at_stream_end && !input.length)
        return SPOOL_DRAINED;
    stream->next_in = (Bytef *)input.data;
    stream->avail_in = (uInt)input.length;
    stream->next_out = (Bytef *)storage;
    stream->avail_out = SPOOL_PIECE;
    int result;
    do {
        if (reader->at_stream_end) /* gzip files may be joined end to end */
            inflateReset(stream);
        result = inflate(stream, Z_NO_FLUSH);
        reader->at_stream_end = result == Z_STREAM_END;
    } while (reader->at_stream_end && stream->avail_in && stream->avail_out);
    reader->offset += input.length - stream->avail_in;
    *piece = (slice){storage, SPOOL_PIECE - stream->avail_out};
    reader->produced += piece->length;
    if (result == Z_OK || result == Z_STREAM_END)
        return SPOOL_PIECE_READ;
    return result == Z_BUF_ERROR ? SPOOL_DRAINED : result == Z_MEM_ERROR ? SPOOL_FAILED : SPOOL_CORRUPT;
}

enum spool_step spool_read(struct spool_reader *reader, const struct spool *spool,
                           char storage[static SPOOL_PIECE], slice *piece)
{
    if (reader->inflates)
        return inflate_piece(reader, spool, storage, piece);
    if (reader->offset == spool->length)
        return SPOOL_DRAINED;
    /* From memory, larger pieces cost no copy and fewer system calls. But a call copies its first piece, to
     * send it again, which is of no use if more follow. */
    size_t size = LARGE_PIECE;
    if (spool->has_file || (!reader->offset && spool->length > LARGE_PIECE))
        size = SPOOL_PIECE;
    *piece = bytes_at(spool, reader->offset, storage, size);
    reader->produced = reader->offset += piece->length;
    return piece->data ? SPOOL_PIECE_READ : SPOOL_FAILED;
}

void spool_reader_free(struct spool_reader *reader)
{
    if (reader->has_stream)
        inflateEnd(&reader->stream);
    *reader = (struct spool_reader){0};
}
