/* threads CASE: programs whose threads are hard to account for or to attach to. */
#include "spin.h"
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

KEEP void steady(long us) { BURN_US(us); }

KEEP void *brief(void *unused) {
    prctl(PR_SET_NAME, "brief");
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 300) count_down(5000);
    return unused;
}

KEEP void *worker(void *unused) {
    prctl(PR_SET_NAME, "worker");
    steady(300000);
    return unused;
}

KEEP void *replacer(void *unused) {
    steady(300000);
    execl("/bin/true", "true", (char *)NULL);
    return unused;
}

KEEP void *asleep(void *unused) {
    pause();
    return unused;
}

/* Prints whether a long epoll_wait was cut short, and how often the thread was switched out meanwhile. */
KEEP void *waiter(void *unused) {
    struct epoll_event event;
    struct rusage before, after;
    int poller = epoll_create1(0);
    getrusage(RUSAGE_THREAD, &before);
    int result = epoll_wait(poller, &event, 1, 500);
    getrusage(RUSAGE_THREAD, &after);
    printf("%d %ld\n", result, after.ru_nvcsw - before.ru_nvcsw);
    return unused;
}

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 18);
    if (pthread_create(&thread, &attributes, body, NULL)) exit(1);
    return thread;
}

static void ready(void) {
    puts("ready");
    fflush(stdout);
}

static _Atomic int has_ended;
static void *nothing(void *unused) { return unused; }
KEEP void *end_threads(void *unused) {
    while (!has_ended) pthread_join(start(nothing), NULL);
    return unused;
}

int main(int argc, char **argv) {
    const char *name = argv[argc - 1];
    if (!strcmp(name, "brief")) {
        /* Prints the share of its CPU time, about 70%, that went to threads of 300 µs. */
        for (int count = 0; count < 2000; count++) pthread_join(start(brief), NULL);
        long in_threads = clock_us(CLOCK_PROCESS_CPUTIME_ID) - clock_us(CLOCK_THREAD_CPUTIME_ID);
        while (clock_us(CLOCK_THREAD_CPUTIME_ID) < in_threads * 3 / 7) steady(10000);
        printf("%f\n", (double)in_threads / clock_us(CLOCK_PROCESS_CPUTIME_ID));
    } else if (!strcmp(name, "workers")) {
        pthread_t first = start(worker), second = start(worker);
        pthread_join(first, NULL);
        pthread_join(second, NULL);
    } else if (!strcmp(name, "exec")) {
        pthread_join(start(replacer), NULL);
    } else if (!strcmp(name, "blocked")) {
        pthread_t thread = start(waiter);
        steady(400000);
        pthread_join(thread, NULL);
    } else if (!strcmp(name, "polling")) {
        /* Is often on its way into epoll_wait, and fails if that is ever interrupted. */
        struct epoll_event event;
        for (int poller = epoll_create1(0), round = 0; round < 500; round++) {
            count_down(200000);
            if (epoll_wait(poller, &event, 1, 1)) return 1;
        }
    } else if (!strcmp(name, "system")) {
        static char buffer[1 << 16];
        int source = open("/dev/urandom", O_RDONLY);
        while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 400000)
            if (read(source, buffer, sizeof buffer) < 0) return 1;
        steady(100000);
    } else if (!strcmp(name, "many")) {
        for (int count = 0; count < 600; count++) start(asleep);
        ready();
        steady(60000000);
    } else if (!strcmp(name, "napping")) {
        /* Works for 10 ms in every 40, among threads that never wake. */
        for (int count = 0; count < 1500; count++) start(asleep);
        ready();
        for (int round = 0; round < 1500; round++) {
            steady(10000);
            usleep(30000);
        }
    } else if (!strcmp(name, "churn")) {
        ready();
        while (clock_us(CLOCK_PROCESS_CPUTIME_ID) < 60000000) {
            for (int count = 0; count < 8; count++) pthread_detach(start(brief));
            steady(3000);
        }
    } else if (!strcmp(name, "endings")) {
        pthread_t ender = start(end_threads);
        steady(1500000);
        has_ended = 1;
        pthread_join(ender, NULL);
    } else if (!strcmp(name, "serve")) {
        ready();
        steady(60000000);
    } else {
        return 2;
    }
    return 0;
}
