#include "loop_private.h"
#include "resolver.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct post {
    void (*run)(void *argument);
    void *argument;
};

/* Posts are smaller than PIPE_BUF, so each is written, and read, whole. */
static bool run_posts(struct loop *loop)
{
    struct post posts[64];
    ssize_t size = read(loop->posts[0], posts, sizeof posts);
    for (ssize_t i = 0; i < size / (ssize_t)sizeof *posts; i++)
        posts[i].run(posts[i].argument);
    return size > 0;
}

static void on_posted(evutil_socket_t fd, short what, void *loop)
{
    (void)fd, (void)what;
    run_posts(loop);
}

bool loop_post(struct loop *loop, void (*run)(void *argument), void *argument)
{
    struct post post = {run, argument};
    return write(loop->posts[1], &post, sizeof post) == sizeof post;
}

static struct event_base *create_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

struct loop *loop_create(void)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return NULL;
    TAILQ_INIT(&loop->tasks);
    if (pipe2(loop->posts, O_NONBLOCK | O_CLOEXEC) != 0) {
        free(loop);
        return NULL;
    }
    loop->base = create_base();
    if (loop->base) {
        event_assign(&loop->posted, loop->base, loop->posts[0], EV_READ | EV_PERSIST, on_posted, loop);
        if (event_add(&loop->posted, NULL) == 0)
            return loop;
    }
    loop_destroy(loop);
    return NULL;
}

void loop_run_tasks(struct loop *loop)
{
    for (struct task *task; (task = TAILQ_FIRST(&loop->tasks));) {
        task_cancel(loop, task);
        task->run(task);
    }
}

void loop_run_posts(struct loop *loop)
{
    do
        loop_run_tasks(loop);
    while (run_posts(loop));
}

void loop_destroy(struct loop *loop)
{
    if (!loop)
        return;
    loop_run_posts(loop);
    resolver_destroy(loop->resolver);
    if (loop->base)
        event_base_free(loop->base);
    close(loop->posts[0]);
    close(loop->posts[1]);
    free(loop);
}

void loop_run_until(struct loop *loop, const bool *done)
{
    loop_run_tasks(loop);
    loop->running = true;
    while (!*done) {
        loop->now = 0;
        event_base_loop(loop->base, EVLOOP_ONCE);
        loop_run_tasks(loop);
    }
    loop->running = false;
}

struct event_base *loop_base(const struct loop *loop)
{
    return loop->base;
}

int64_t loop_now(struct loop *loop)
{
    if (!loop->now || !loop->running)
        loop->now = clock_steady();
    return loop->now;
}

void task_defer(struct loop *loop, struct task *task)
{
    if (task->queued)
        return;
    task->queued = true;
    TAILQ_INSERT_TAIL(&loop->tasks, task, link);
}

void task_cancel(struct loop *loop, struct task *task)
{
    if (!task->queued)
        return;
    task->queued = false;
    TAILQ_REMOVE(&loop->tasks, task, link);
}
