/* waits CASE: programs that wait for known times in known places. */
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static int there[2], back[2];

KEEP void compute(long us) { BURN_US(us); }

KEEP void nap(long us) {
    usleep(us);
    BARRIER();
}

/* Its locals lie between the stack pointer and the frame pointer, and `read` saves no register. */
KEEP void receive(int from) {
    char buffer[200];
    if (read(from, buffer, 1) != 1) exit(1);
}

KEEP void *parked(void *unused) {
    prctl(PR_SET_NAME, "parked");
    receive(there[0]);
    BARRIER();
    return unused;
}

KEEP void *echo(void *unused) {
    for (;;) {
        receive(there[0]);
        if (write(back[1], "", 1) != 1) return unused;
    }
}

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;

/* Holds the lock for most of the time. */
KEEP void write_ledger(void) {
    pthread_mutex_lock(&ledger);
    nap(20000);
    pthread_mutex_unlock(&ledger);
    BARRIER();
}

KEEP void deposit(void) {
    pthread_mutex_lock(&ledger);
    pthread_mutex_unlock(&ledger);
    BARRIER();
}

KEEP void audit(void) {
    pthread_mutex_lock(&ledger);
    pthread_mutex_unlock(&ledger);
    BARRIER();
}

static _Atomic int is_closed;

KEEP void *teller(void *job) {
    prctl(PR_SET_NAME, "teller");
    while (!is_closed) {
        ((void (*)(void))job)();
        nap(1000);
    }
    return NULL;
}

/* Three threads wait for one lock, from two places. A fourth is idle. */
static void bank(void) {
    pthread_t tellers[3], idle;
    pthread_create(&idle, NULL, parked, NULL);
    for (int at = 0; at < 3; at++) pthread_create(&tellers[at], NULL, teller, at < 2 ? deposit : audit);
    for (int round = 0; round < 20; round++) {
        write_ledger();
        nap(2000);
    }
    is_closed = 1;
    for (int at = 0; at < 3; at++) pthread_join(tellers[at], NULL);
}

/* Each returns the microseconds that it took. */
KEEP long nap_briefly(void) {
    long start = clock_us(CLOCK_MONOTONIC);
    nap(1000);
    return clock_us(CLOCK_MONOTONIC) - start;
}

KEEP long nap_longer(void) {
    long start = clock_us(CLOCK_MONOTONIC);
    nap(3500);
    return clock_us(CLOCK_MONOTONIC) - start;
}

int main(int argc, char **argv) {
    const char *name = argv[argc - 1];
    pthread_t thread;
    if (pipe(there) || pipe(back)) return 1;
    if (!strcmp(name, "quarter")) {
        for (int round = 0; round < 3; round++) {
            compute(100000);
            nap(300000);
        }
    } else if (!strcmp(name, "naps")) {
        for (int round = 0; round < 200; round++) nap(1000);
    } else if (!strcmp(name, "alternating")) {
        /* Prints the share of the brief waits. */
        double brief = 0, longer = 0;
        for (int round = 0; round < 600; round++) brief += nap_briefly(), longer += nap_longer();
        printf("%.3f\n", brief / (brief + longer));
    } else if (!strcmp(name, "lock")) {
        bank();
    } else if (!strcmp(name, "parked")) {
        pthread_create(&thread, NULL, parked, NULL);
        nap(100000);
        puts("ready");
        fflush(stdout);
        nap(600000000);
    } else if (!strcmp(name, "brief")) {
        /* Prints how many nanoseconds its first thread spent off the CPU, nearly all in brief waits. */
        long start = clock_us(CLOCK_MONOTONIC) - clock_us(CLOCK_THREAD_CPUTIME_ID);
        pthread_create(&thread, NULL, echo, NULL);
        for (int round = 0; round < 2000; round++) {
            if (write(there[1], "", 1) != 1) return 1;
            receive(back[0]);
            nap(200);
        }
        printf("%ld\n", 1000 * (clock_us(CLOCK_MONOTONIC) - clock_us(CLOCK_THREAD_CPUTIME_ID) - start));
    } else {
        return 2;
    }
    return 0;
}
