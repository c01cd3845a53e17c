/* ping_pong: a server that works briefly for each request, and a client that sends the next at once. The
   server is often runnable in `epoll_wait`, where it spends little CPU time. It prints the share that `work` took. */
#include "spin.h"
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { WORK_STEPS = 150000, CLIENT_STEPS = 30000, ROUNDS = 20000 };
static long work_ns[ROUNDS];

KEEP void work(void) { count_down(WORK_STEPS); }

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

KEEP void serve(int socket) {
    char byte;
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event);
    for (int round = 0; round < ROUNDS; round++) {
        if (epoll_wait(poller, &event, 1, -1) != 1 || read(socket, &byte, 1) != 1) exit(1);
        long start = now_ns();
        work();
        work_ns[round] = now_ns() - start;
        if (write(socket, &byte, 1) != 1) exit(1);
    }
}

static void ask(int socket) {
    char byte = 0;
    do count_down(CLIENT_STEPS);
    while (send(socket, &byte, 1, MSG_NOSIGNAL) == 1 && read(socket, &byte, 1) == 1);
}

static int ascending(const void *left, const void *right) {
    return (*(const long *)left > *(const long *)right) - (*(const long *)left < *(const long *)right);
}

int main(void) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return 2;
    if (fork() == 0) {
        close(ends[0]);
        ask(ends[1]);
        return 0;
    }
    serve(ends[0]);
    long used_us = clock_us(CLOCK_THREAD_CPUTIME_ID);
    /* A median leaves out the rounds in which it lost its CPU. There are many, since a shared CPU's speed changes. */
    enum { BATCH = 100 };
    double work_us = 0;
    for (long *batch = work_ns; batch < work_ns + ROUNDS; batch += BATCH) {
        qsort(batch, BATCH, sizeof *batch, ascending);
        work_us += batch[BATCH / 2] / 1000.0 * BATCH;
    }
    printf("%.3f\n", work_us / used_us);
}
