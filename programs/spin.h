/* What the programs here share. Their stacks are known because nothing in them is inlined, cloned or
   turned into a jump. */
#define _GNU_SOURCE 1
#include <stdlib.h>
#include <time.h>

#define KEEP __attribute__((noipa))
/* After a call, keeps it from being a tail call. */
#define BARRIER() __asm__ volatile("" ::: "memory")

static inline __attribute__((always_inline)) void count_down(long steps) {
    while (steps-- > 0) __asm__ volatile("" : "+r"(steps));
}

static inline long clock_us(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Burns this much of the thread's CPU time, nearly all of it in the function that it is written in. */
#define BURN_US(us) \
    for (long end_ = clock_us(CLOCK_THREAD_CPUTIME_ID) + (us); clock_us(CLOCK_THREAD_CPUTIME_ID) < end_;) \
    count_down((us) > 20000 ? 2000000 : 40000)
