/* unaware_sibling CASE: the first thread works and gets signals that it ignores, while another makes the calls of CASE. */
#include "unaware.h"
#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>

static void connect_by_tcp(int ends[2]) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    expect(bind(listener, (void *)&address, length) || listen(listener, 1), 0, "listen");
    getsockname(listener, (void *)&address, &length);
    ends[1] = socket(AF_INET, SOCK_STREAM, 0);
    expect(connect(ends[1], (void *)&address, length), 0, "connect");
    ends[0] = accept(listener, NULL, NULL);
    close(listener);
}

/* Job control ends a wait with EINTR, by which the program knows to work out the time that is left. */
static void stopped(void) {
    struct epoll_event event;
    pid_t process = getpid();
    if (fork() == 0) {
        usleep(400000), kill(process, SIGSTOP), usleep(100000), kill(process, SIGCONT);
        _exit(0);
    }
    expect(epoll_wait(epoll_create1(0), &event, 1, 3000), -1, "epoll_wait");
}

static void expiring(void) {
    int ends[2];
    struct timeval timeout = {.tv_usec = 200000};
    connect_by_tcp(ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    for (int round = 0; round < 10; round++) {
        expect(write(ends[1], block, 10), 10, "write");
        long start = clock_us(CLOCK_MONOTONIC);
        expect(recv(ends[0], block, 100, MSG_WAITALL), 10, "recv");
        expect((clock_us(CLOCK_MONOTONIC) - start) / 390000, 0, "the number of further timeouts");
    }
}

/* A read ends at urgent data. */
static void urgent(void) {
    for (int round = 0; round < 100; round++) {
        int ends[2];
        connect_by_tcp(ends);
        expect(write(ends[1], block, 10) + send(ends[1], "!", 1, MSG_OOB) + write(ends[1], block, 200), 211, "write");
        usleep(2000);
        expect(recv(ends[0], block, 100, MSG_WAITALL), 10, "recv");
        close(ends[0]), close(ends[1]);
    }
}

static void *close_soon(void *socket) {
    usleep(20000);
    close((long)socket);
    return NULL;
}

/* The read that is under way takes the reset of a Unix socket with it. */
static void closing(void) {
    for (int round = 0; round < 20; round++) {
        int ends[2];
        pthread_t closer;
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
        expect(write(ends[0], block, 5) + write(ends[1], block, 10), 15, "write");
        pthread_create(&closer, NULL, close_soon, (void *)(long)ends[1]);
        expect(recv(ends[0], block, 100, MSG_WAITALL), 10, "recv");
        pthread_join(closer, NULL);
        expect(read(ends[0], block, 1), 0, "the next read");
        close(ends[0]);
    }
}

static pthread_barrier_t forked;

static void *run_case(void *name) {
    static const struct { const char *name; void (*job)(void); } cases[] = {
        {"stopped", stopped}, {"expiring", expiring}, {"urgent", urgent}, {"closing", closing},
    };
    /* The child would otherwise inherit a case's sockets, and keep them open. */
    pthread_barrier_wait(&forked);
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(name, cases[index].name) == 0) cases[index].job(), exit(0);
    }
    exit(2);
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_barrier_init(&forked, NULL, 2);
    if (argc < 2 || pthread_create(&thread, NULL, run_case, argv[1]) != 0) return 2;
    pid_t parent = getpid();
    if (fork() == 0) {
        while (getppid() == parent) kill(parent, SIGWINCH), usleep(1000);
        _exit(0);
    }
    pthread_barrier_wait(&forked);
    for (;;) work(100000);
}
