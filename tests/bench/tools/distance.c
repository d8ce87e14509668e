/* Prints the nanoseconds that a cache line takes to go from this core to another and back.
 * Usage: distance OTHER_CORE */
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BURSTS = 20, TRIPS = 100 };

static atomic_bool is_away;

static void *send_back(void *unused)
{
    for (int trip = 0; trip < BURSTS * TRIPS; trip++) {
        while (!is_away)
            continue;
        is_away = false;
    }
    return unused;
}

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int64_t time_burst(void)
{
    int64_t start = nanoseconds();
    for (int trip = 0; trip < TRIPS; trip++)
        for (is_away = true; is_away;)
            continue;
    return nanoseconds() - start;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: distance OTHER_CORE");
    cpu_set_t other = {0};
    CPU_SET(strtoul(argv[1], NULL, 10), &other);
    pthread_attr_t attributes;
    pthread_t thread;
    if (pthread_attr_init(&attributes) || pthread_attr_setaffinity_np(&attributes, sizeof other, &other) ||
        pthread_create(&thread, &attributes, send_back, NULL))
        errx(1, "cannot start a thread on core %s", argv[1]);
    int64_t least = INT64_MAX; /* a burst that the scheduler left alone */
    for (int burst = 0; burst < BURSTS; burst++) {
        int64_t taken = time_burst();
        least = taken < least ? taken : least;
    }
    printf("%d\n", (int)(least / TRIPS));
    return 0;
}
