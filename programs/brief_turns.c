/* brief_turns: a server whose turns on a CPU last about 100 µs, and a client that sends the next request at once.
   Of the server's own work, `first` and `last` each do a fifth, and `middle` the rest. */
#include "spin.h"
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { FIFTH_US = 20, CLIENT_US = 30, SERVER_CPU_US = 1500000 };

static long steps_per_us;

KEEP void first(void) { count_down(FIFTH_US * steps_per_us); }
KEEP void middle(void) { count_down(3 * FIFTH_US * steps_per_us); }
KEEP void last(void) { count_down(FIFTH_US * steps_per_us); }

KEEP void serve(int socket) {
    char byte;
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event);
    for (int round = 0; round < SERVER_CPU_US / (5 * FIFTH_US); round++) {
        if (epoll_wait(poller, &event, 1, -1) != 1 || read(socket, &byte, 1) != 1) exit(1);
        first();
        middle();
        last();
        if (write(socket, &byte, 1) != 1) exit(1);
    }
}

KEEP void ask(int socket) {
    char byte = 0;
    do count_down(CLIENT_US * steps_per_us);
    while (send(socket, &byte, 1, MSG_NOSIGNAL) == 1 && read(socket, &byte, 1) == 1);
}

int main(void) {
    enum { TRIAL_STEPS = 10000000 };
    long start = clock_us(CLOCK_THREAD_CPUTIME_ID);
    count_down(TRIAL_STEPS);
    steps_per_us = TRIAL_STEPS / (clock_us(CLOCK_THREAD_CPUTIME_ID) - start);

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return 2;
    if (fork() == 0) {
        close(ends[0]);
        ask(ends[1]);
        return 0;
    }
    serve(ends[0]);
    return 0;
}
