/* clocks CASE: programs whose CPU time is easy to give to the wrong thread or moment. Each thread prints
   "ROLE TID NANOSECONDS" from its own CPU clock as it ends, and the last line is "all 0 NANOSECONDS". */
#include "spin.h"
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static long own_us(void) { return clock_us(CLOCK_THREAD_CPUTIME_ID); }

static void tell(const char *role) { dprintf(1, "%s %d %ld\n", role, gettid(), 1000 * own_us()); }

KEEP void in_program(long us) { BURN_US(us); }

KEEP void in_kernel(long us) {
    char buffer[1 << 14];
    int source = open("/dev/urandom", O_RDONLY);
    for (long end = own_us() + us; own_us() < end;)
        if (read(source, buffer, sizeof buffer) < 0) exit(1);
    close(source);
}

static pthread_t start(void *(*body)(void *), long argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, (void *)argument)) exit(1);
    return thread;
}

/* Workers have one name, and unequal work. */
KEEP void *worker(void *number) {
    in_kernel(40000 * (long)number);
    in_program(20000);
    tell("worker");
    return NULL;
}

KEEP void *endless(void *number) {
    for (;;) {
        in_kernel(5000);
        usleep(20000 * (long)number);
    }
    return NULL;
}

KEEP void *job(void *us) {
    in_program((long)us);
    tell("job");
    return NULL;
}

KEEP void prepare(long us) {
    in_program(us);
    BARRIER();
}

/* Works for as long as each of the threads that it starts. */
KEEP void *spawner(void *us) {
    while (own_us() < 400000) {
        prepare((long)us);
        pthread_join(start(job, (long)us), NULL);
    }
    tell("spawner");
    return NULL;
}

static void in_new_process(void *(*body)(void *), long argument) {
    if (fork() == 0) {
        body((void *)argument);
        _exit(0);
    }
}

KEEP void serve(void) {
    in_program(300000);
    BARRIER();
}

int main(int argc, char **argv) {
    const char *name = argv[argc - 1];
    pthread_t threads[4];
    if (!strcmp(name, "threads")) {
        for (long number = 0; number < 4; number++) threads[number] = start(worker, number + 1);
        for (long number = 0; number < 4; number++) pthread_join(threads[number], NULL);
    } else if (!strcmp(name, "backends")) {
        for (long number = 0; number < 4; number++) in_new_process(worker, number + 1);
    } else if (!strcmp(name, "spawner") || !strcmp(name, "slow-spawner")) {
        pthread_join(start(spawner, strcmp(name, "spawner") ? 3000 : 200), NULL);
    } else if (!strcmp(name, "build")) {
        in_new_process(worker, 4);
        for (int count = 0; count < 200; count++) {
            in_new_process(job, 1000);
            if (count > 0) wait(NULL);
        }
    } else if (!strcmp(name, "phases")) {
        /* Prints when it went into the kernel, and when it came out. */
        in_program(150000);
        long entered = clock_us(CLOCK_MONOTONIC);
        in_kernel(150000);
        printf("%ld %ld\n", 1000 * entered, 1000 * clock_us(CLOCK_MONOTONIC));
        usleep(150000);
        in_program(50000);
        return 0;
    } else if (!strcmp(name, "endless")) {
        /* Two threads that work in the kernel, of which the first sleeps less. */
        start(endless, 0);
        start(endless, 2);
        puts("ready");
        fflush(stdout);
        sleep(60);
    } else if (!strcmp(name, "daemon")) {
        /* The daemon writes who has adopted it into the file `served`. */
        if (fork() != 0) return 7;
        setsid();
        if (fork() != 0) return 0;
        close(1);
        close(2);
        serve();
        dprintf(creat("served.part", 0666), "%d\n", getppid());
        return rename("served.part", "served");
    } else {
        return 2;
    }
    while (wait(NULL) > 0) continue;
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    long all_us = clock_us(CLOCK_PROCESS_CPUTIME_ID) + children.ru_utime.tv_usec + children.ru_stime.tv_usec +
                  1000000 * (children.ru_utime.tv_sec + children.ru_stime.tv_sec);
    tell("main");
    dprintf(1, "all 0 %ld\n", 1000 * all_us);
    return 0;
}
