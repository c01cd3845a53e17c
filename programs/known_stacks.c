/* known_stacks MS, built with -DSEED=N: a different program for each seed, which prints its true stacks.

   Six routes lead from main through the same few steps, whose frames have from 0 to 1 MB. Each route ends in a
   leaf of its own, so a sample's leaf tells what its callers were. Routes may be quick, rare, or followed by a
   sleep. */
#include "spin.h"
#include <alloca.h>
#include <stdio.h>
#include <unistd.h>

enum { STEPS = 8, ROUTES = 6, LONGEST = 6 };

/* A constant that depends on the seed, for what must be known at compile time. */
#define DRAW(n) ((((SEED + 1ULL) * 0x9e3779b97f4a7c15ULL ^ (n) * 0xd1b54a32d192ed03ULL) * 0xbf58476d1ce4e5b9ULL) >> 40)
/* From 0 to 1 MB, with each power of two as likely as another. */
#define FRAME_BYTES(n) ((1ULL << (DRAW(n) % 21)) - 1)

struct route {
    void (*calls[LONGEST + 1])(const struct route *, int);
    long work, one_in, sleep_us;
};

/* Odd steps size their frames as they run. Half of all steps leave most of their pages untouched. */
#define STEP(n) \
    KEEP void step_##n(const struct route *route, int depth) { \
        char fixed[n % 2 ? 1 : FRAME_BYTES(n) + 1]; \
        volatile long bytes = FRAME_BYTES(n) + 1; \
        char *room = n % 2 ? alloca(bytes) : fixed; \
        for (long at = 0; DRAW(n + 100) % 2 && at < bytes; at += 4096) room[at] = 1; \
        route->calls[depth + 1](route, depth + 1); \
        __asm__ volatile("" : : "r"(room) : "memory"); \
    }
#define LEAF(n) \
    KEEP void leaf_##n(const struct route *route, int depth) { \
        count_down(route->work + depth + n); \
        if (route->sleep_us) usleep(route->sleep_us); \
        BARRIER(); \
    }
STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7)
LEAF(0) LEAF(1) LEAF(2) LEAF(3) LEAF(4) LEAF(5)

static void (*const steps[STEPS])(const struct route *, int) = {step_0, step_1, step_2, step_3, step_4, step_5, step_6, step_7};
static void (*const leaves[ROUTES])(const struct route *, int) = {leaf_0, leaf_1, leaf_2, leaf_3, leaf_4, leaf_5};

int main(int argc, char **argv) {
    static struct route routes[ROUTES];
    unsigned seed = SEED;
    for (int index = 0; index < ROUTES; index++) {
        struct route *route = &routes[index];
        int length = 1 + rand_r(&seed) % LONGEST;
        printf("main");
        for (int depth = 0; depth < length; depth++) {
            int step = rand_r(&seed) % STEPS;
            route->calls[depth] = steps[step];
            printf(";step_%d", step);
        }
        route->calls[length] = leaves[index];
        printf(";leaf_%d\n", index);
        route->work = 20000L << (rand_r(&seed) % 8);
        route->one_in = index < 2 ? 1 : 1 << (rand_r(&seed) % 7);
        route->sleep_us = rand_r(&seed) % 4 == 0 ? 1500 : 0;
    }
    for (long end = clock_us(CLOCK_MONOTONIC) + 1000 * atol(argv[argc - 1]); clock_us(CLOCK_MONOTONIC) < end;) {
        const struct route *route = &routes[rand_r(&seed) % ROUTES];
        if (rand_r(&seed) % route->one_in == 0) route->calls[0](route, 0);
    }
    return 0;
}
