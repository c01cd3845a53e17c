/* unaware CASE [ARGUMENT...]: does, below 200 KB of stack, something that being traced is known to disturb. It
   exits with 1 and says what it saw if it notices anything. */
#include "unaware.h"
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <termios.h>

static char **arguments;

static void wait_for_nothing(void) {
    struct epoll_event event;
    int poller = epoll_create1(0);
    expect(epoll_wait(poller, &event, 1, 1), 0, "epoll_wait");
    close(poller);
}

static void polling(void) {
    for (int round = 0; round < ROUNDS; round++) {
        work(1500);
        start_brief_child();
        wait_for_nothing();
        wait(NULL);
    }
}

static void *idle(void *unused) {
    pause();
    return unused;
}

/* A timeout does not begin anew when a child ends late in it. */
static void timing(void) {
    struct epoll_event event;
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    work(200000);
    if (fork() == 0) _exit(usleep(1000000));
    long start = clock_us(CLOCK_MONOTONIC);
    expect(epoll_wait(epoll_create1(0), &event, 1, 1200), 0, "epoll_wait");
    expect((clock_us(CLOCK_MONOTONIC) - start) / 600000, 2, "the halves of the timeout");
}

static void *wait_for_two_seconds(void *unused) {
    struct epoll_event event;
    long start = clock_us(CLOCK_MONOTONIC);
    expect(epoll_wait(epoll_create1(0), &event, 1, 2000), 0, "epoll_wait");
    expect((clock_us(CLOCK_MONOTONIC) - start) / 500000, 4, "the quarters of the timeout");
    exit(0);
    return unused;
}

/* Nor does one that began long before an attach. */
static void timing_attached(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_two_seconds, NULL);
    usleep(700000);
    puts("ready");
    fflush(stdout);
    for (;;) {
        start_brief_child();
        work(2000);
        wait(NULL);
    }
}

static void *wait_three_times(void *unused) {
    struct epoll_event event;
    for (int round = 0; round < 3; round++) {
        long start = clock_us(CLOCK_MONOTONIC);
        expect(epoll_wait(epoll_create1(0), &event, 1, 600), 0, "epoll_wait");
        expect((clock_us(CLOCK_MONOTONIC) - start) / 300000, 2, "the halves of the timeout");
    }
    exit(0);
    return unused;
}

/* Nor does one beside a pool, while another thread's children keep ending. */
static void timing_sibling(void) {
    pthread_t thread;
    for (int index = 0; index < 50; index++) pthread_create(&thread, NULL, idle, NULL);
    work(200000);
    pthread_create(&thread, NULL, wait_three_times, NULL);
    for (;;) {
        start_brief_child();
        work(300);
        usleep(20000);
    }
}

/* Nor does one that the call reads from memory. */
static void timing_signals(void) {
    sigset_t wanted;
    struct timespec timeout = {0, 800000000};
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    work(200000);
    if (fork() == 0) _exit(usleep(600000));
    long start = clock_us(CLOCK_MONOTONIC);
    expect(sigtimedwait(&wanted, NULL, &timeout), -1, "sigtimedwait");
    expect(errno, EAGAIN, "its errno");
    expect((clock_us(CLOCK_MONOTONIC) - start) / 400000, 2, "the halves of the timeout");
}

/* The same, where an attach ends between the child's end and the timeout. */
static void timing_signals_attached(void) {
    sigset_t wanted;
    struct timespec timeout = {2, 0};
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    puts("ready");
    fflush(stdout);
    work(400000);
    if (fork() == 0) _exit(usleep(1000000));
    long start = clock_us(CLOCK_MONOTONIC);
    expect(sigtimedwait(&wanted, NULL, &timeout), -1, "sigtimedwait");
    expect((clock_us(CLOCK_MONOTONIC) - start) / 500000, 4, "the quarters of the timeout");
}

/* Nor does a socket's, which outlasts the tracing of a thread that has stopped working. */
static void timing_socket(void) {
    int ends[2];
    struct timeval timeout = {3, 0};
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
    expect(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), 0, "setsockopt");
    work(200000);
    if (fork() == 0) _exit(usleep(1000000));
    long start = clock_us(CLOCK_MONOTONIC);
    expect(read(ends[0], block, 1), -1, "read");
    expect(errno, EAGAIN, "its errno");
    expect((clock_us(CLOCK_MONOTONIC) - start + 100000) / 750000, 4, "the quarters of the timeout");
}

/* The same once some of the bytes have come. */
static void timing_part(void) {
    int ends[2];
    struct timeval timeout = {1, 200000};
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
    expect(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), 0, "setsockopt");
    expect(write(ends[1], block, 10), 10, "write");
    work(200000);
    if (fork() == 0) _exit(usleep(1000000));
    long start = clock_us(CLOCK_MONOTONIC);
    expect(recv(ends[0], block, 100, MSG_WAITALL), 10, "recv");
    expect((clock_us(CLOCK_MONOTONIC) - start + 100000) / 600000, 2, "the halves of the timeout");
}

/* A sandbox may refuse io_uring, and then no program there has such calls. */
static int open_ring(struct io_uring_params *layout) {
    int ring = syscall(SYS_io_uring_setup, 1, layout);
    if (ring < 0) exit(puts("no io_uring") < 0);
    return ring;
}

static void timing_ring(void) {
    struct io_uring_params layout = {0};
    struct __kernel_timespec timeout = {1, 200000000};
    struct io_uring_getevents_arg argument = {.ts = (unsigned long)&timeout};
    int ring = open_ring(&layout), flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    work(200000);
    if (fork() == 0) _exit(usleep(1000000));
    long start = clock_us(CLOCK_MONOTONIC);
    expect(syscall(SYS_io_uring_enter, ring, 0, 1, flags, &argument, sizeof argument), -1, "io_uring_enter");
    expect(errno, ETIME, "its errno");
    expect((clock_us(CLOCK_MONOTONIC) - start) / 600000, 2, "the halves of the timeout");
}

/* One call submits a timer and waits for it, so the completion is there when it returns. */
static void completing(void) {
    struct io_uring_params layout = {0};
    struct __kernel_timespec brief = {0, 200000};
    int ring = open_ring(&layout), access = PROT_READ | PROT_WRITE;
    volatile unsigned *queues = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, sizeof *entry, access, MAP_SHARED, ring, IORING_OFF_SQES);
    for (int round = 1; round <= 20 * ROUNDS; round++) {
        work(100);
        if (round % 20 == 0) start_brief_child();
        *entry = (struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT, .addr = (unsigned long)&brief, .len = 1};
        queues[layout.sq_off.tail / 4] = round;
        expect(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1, "io_uring_enter");
        expect(queues[layout.cq_off.tail / 4], round, "the count of completions");
        queues[layout.cq_off.head / 4] = round;
    }
}

/* It waits for two completions, of which one is there, while a child ends. */
static void completing_two(void) {
    struct io_uring_params layout = {0};
    struct __kernel_timespec timeout = {0, 600000000};
    struct io_uring_getevents_arg argument = {.ts = (unsigned long)&timeout};
    int ring = open_ring(&layout), flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    volatile unsigned *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    work(200000);
    /* An entry of zeros does nothing, at once. */
    queues[layout.sq_off.tail / 4] = 1;
    if (fork() == 0) _exit(usleep(100000));
    long start = clock_us(CLOCK_MONOTONIC);
    expect(syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0), 1, "io_uring_enter");
    usleep(20000);
    expect(syscall(SYS_io_uring_enter, ring, 0, 2, flags, &argument, sizeof argument), 0, "io_uring_enter");
    expect((clock_us(CLOCK_MONOTONIC) - start) / 500000, 1, "the wait");
}

/* Each call submits an entry and waits for more than will come, so only its timeout ends it. That is a length of time,
   a point in time, or on a registered ring. */
static void completing_timed(void) {
    enum { TIMEOUT_US = 3000, ABSOLUTE = 1 << 5 };
    struct io_uring_params layout = {0};
    int ring = open_ring(&layout);
    volatile unsigned *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_rsrc_update slot = {.offset = -1, .data = ring};
    int is_registered = syscall(SYS_io_uring_register, ring, IORING_REGISTER_RING_FDS, &slot, 1) == 1;
    int knows_absolute = syscall(SYS_io_uring_enter, ring, 0, 0, ABSOLUTE, NULL, 0) == 0;
    for (int round = 1; round <= 4 * ROUNDS; round++) {
        int is_absolute = knows_absolute && round % 3 == 1, is_by_slot = is_registered && round % 3 == 2;
        int flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
        flags |= (is_absolute ? ABSOLUTE : 0) | (is_by_slot ? IORING_ENTER_REGISTERED_RING : 0);
        work(300);
        long start = clock_us(CLOCK_MONOTONIC), end = (is_absolute ? start : 0) + TIMEOUT_US;
        struct __kernel_timespec timeout = {end / 1000000, end % 1000000 * 1000};
        struct io_uring_getevents_arg argument = {.ts = (unsigned long)&timeout};
        queues[layout.sq_off.tail / 4] = round;
        long named = is_by_slot ? slot.offset : ring;
        expect(syscall(SYS_io_uring_enter, named, 1, 2, flags, &argument, sizeof argument), 1, "io_uring_enter");
        long waited = clock_us(CLOCK_MONOTONIC) - start;
        expect(waited < TIMEOUT_US ? waited : TIMEOUT_US, TIMEOUT_US, "the microseconds of the wait");
        queues[layout.cq_off.head / 4] = round;
    }
}

/* A child's end wakes a write whose reader then stalls for longer than a thread that has stopped working is traced. */
static void stalling(void) {
    int ends[2];
    expect(pipe(ends), 0, "pipe");
    if (fork() == 0) {
        close(ends[1]);
        usleep(4500000);
        while (read(ends[0], block, BLOCK) > 0) continue;
        _exit(0);
    }
    work(200000);
    if (fork() == 0) _exit(usleep(100000));
    expect(write(ends[1], block, BLOCK), BLOCK, "write");
    close(ends[1]);
    while (wait(NULL) > 0) continue;
}

/* The same for an attach. The reader stalls until a line comes on the standard input. */
static void stalling_attached(void) {
    int ends[2];
    expect(pipe(ends), 0, "pipe");
    if (fork() == 0) {
        close(ends[1]);
        getchar();
        while (read(ends[0], block, BLOCK) > 0) continue;
        _exit(0);
    }
    puts("ready");
    fflush(stdout);
    for (char status[4096] = ""; !*status || strstr(status, "TracerPid:\t0"); work(20000)) {
        int file = open("/proc/self/status", O_RDONLY);
        expect(read(file, status, sizeof status - 1) > 0, 1, "read");
        close(file);
    }
    if (fork() == 0) _exit(usleep(100000));
    expect(write(ends[1], block, BLOCK), BLOCK, "write");
    close(ends[1]);
    while (wait(NULL) > 0) continue;
}

/* Connects to a child on loopback, which sends ten bytes, stalls and resets. Another child ends meanwhile. */
static int connect_to_failing_peer(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), room = 1 << 14;
    expect(bind(listener, (void *)&address, len) || listen(listener, 1), 0, "listen");
    expect(getsockname(listener, (void *)&address, &len), 0, "getsockname");
    setsockopt(client, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    expect(connect(client, (void *)&address, len), 0, "connect");
    work(150000);
    if (fork() == 0) {
        int server = accept(listener, NULL, NULL);
        setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        _exit(write(server, block, 10) + usleep(150000));
    }
    if (fork() == 0) _exit(usleep(50000));
    return client;
}

/* A call that has moved some bytes leaves a reset to the next. */
static void resetting(void) {
    int client = connect_to_failing_peer();
    expect(recv(client, block, 100, MSG_WAITALL), 10, "the first recv");
    expect(recv(client, block, 100, MSG_WAITALL), -1, "the second recv");
    expect(errno, ECONNRESET, "its errno");
    client = connect_to_failing_peer();
    expect(write(client, block, BLOCK) > 0, 1, "the first write");
    expect(write(client, block, BLOCK), -1, "the second write");
    expect(errno, ECONNRESET, "its errno");
}

/* Has a child write one byte now and one later. Another child ends in between. */
static void start_two_bytes(int first, int second) {
    work(200000);
    if (fork() == 0) _exit(write(first, "a", 1) + usleep(150000) + write(second, "b", 1));
    if (fork() == 0) _exit(usleep(50000));
}

static void read_two_typed_bytes(int minimum, int pause) {
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    expect(unlockpt(master), 0, "unlockpt");
    int terminal = open(ptsname(master), O_RDWR | O_NOCTTY);
    struct termios settings;
    tcgetattr(terminal, &settings);
    cfmakeraw(&settings);
    settings.c_cc[VMIN] = minimum, settings.c_cc[VTIME] = pause;
    expect(tcsetattr(terminal, TCSANOW, &settings), 0, "tcsetattr");
    start_two_bytes(master, master);
    expect(read(terminal, block, 100), 2, "read");
    expect(memcmp(block, "ab", 2), 0, "memcmp");
}

static void typing(void) { read_two_typed_bytes(2, 0); }

/* The read ends half a second after the second byte. */
static void pausing(void) { read_two_typed_bytes(10, 5); }

static void collecting(void) {
    aio_context_t context = 0;
    struct io_event events[2];
    int ends[2][2];
    expect(syscall(SYS_io_setup, 2, &context), 0, "io_setup");
    for (int index = 0; index < 2; index++) {
        expect(pipe(ends[index]), 0, "pipe");
        struct iocb request = {.aio_data = index, .aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = ends[index][0], .aio_buf = POLLIN};
        expect(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}), 1, "io_submit");
    }
    start_two_bytes(ends[0][1], ends[1][1]);
    expect(syscall(SYS_io_getevents, context, 2, 2, events, NULL), 2, "io_getevents");
    expect(events[0].data + 2 * events[1].data, 2, "their order");
}

/* A worker thread of the kernel does these reads, and a stop of that would cut them short. */
static void delegating(void) {
    struct io_uring_params layout = {0};
    int ring = open_ring(&layout), access = PROT_READ | PROT_WRITE;
    volatile unsigned *queues = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, sizeof *entry, access, MAP_SHARED, ring, IORING_OFF_SQES);
    volatile struct io_uring_cqe *results = (void *)queues + layout.cq_off.cqes;
    int device = open("/dev/urandom", O_RDONLY);
    for (int round = 1; round <= ROUNDS; round++) {
        work(1000);
        *entry = (struct io_uring_sqe){.opcode = IORING_OP_READ, .flags = IOSQE_ASYNC, .fd = device, .addr = (unsigned long)block, .len = BLOCK};
        queues[layout.sq_off.tail / 4] = round;
        expect(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1, "io_uring_enter");
        expect(results[(round - 1) % layout.cq_entries].res, BLOCK, "the read");
        queues[layout.cq_off.head / 4] = round;
    }
}

static void *read_for_ever(void *unused) {
    int ends[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
    expect(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 50000}, sizeof(struct timeval)), 0, "setsockopt");
    for (;;) expect(read(ends[0], block, 1) < 0 ? errno : 0, EAGAIN, "read's errno");
    return unused;
}

static void *poll_for_ever(void *unused) {
    for (;;) wait_for_nothing();
    return unused;
}

static void *wait_for_ever(void *unused) {
    struct epoll_event event;
    expect(epoll_wait(epoll_create1(0), &event, 1, -1), 1, "epoll_wait");
    return unused;
}

/* The kernel gives a signal to another thread while this one is stopped. */
static void sibling(void) {
    pthread_t thread;
    void *(*job)(void *) = !arguments[0] ? poll_for_ever : strcmp(arguments[0], "socket") ? wait_for_ever : read_for_ever;
    pthread_create(&thread, NULL, job, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        start_brief_child();
        work(2000);
        wait(NULL);
    }
}

static void reading(void) {
    int device = open("/dev/urandom", O_RDONLY);
    for (int round = 0; round < ROUNDS / 2; round++) {
        work(2000);
        expect(read(device, block, BLOCK), BLOCK, "read");
    }
}

enum { FILE_BYTES = 4 << 20 };

KEEP long copy_file(int file) {
    static char copy[FILE_BYTES];
    long start = clock_us(CLOCK_THREAD_CPUTIME_ID);
    expect(pread(file, copy, FILE_BYTES, 0), FILE_BYTES, "pread");
    return clock_us(CLOCK_THREAD_CPUTIME_ID) - start;
}

/* Prints the share of its time that goes to calls in which the kernel may not give up the CPU. */
static void copying(void) {
    int file = open(".", O_TMPFILE | O_RDWR, 0600);
    long copying_us = 0;
    for (int round = 0; round < FILE_BYTES / BLOCK; round++) expect(write(file, block, BLOCK), BLOCK, "write");
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 1500000) {
        copying_us += copy_file(file);
        count_down(1000000);
    }
    printf("%.3f\n", (double)copying_us / clock_us(CLOCK_THREAD_CPUTIME_ID));
}

KEEP long generate(void) {
    long start = clock_us(CLOCK_THREAD_CPUTIME_ID);
    expect(getrandom(block, BLOCK, 0), BLOCK, "getrandom");
    return clock_us(CLOCK_THREAD_CPUTIME_ID) - start;
}

/* The same for calls that a stop cuts short. */
static void generating(void) {
    long generating_us = 0;
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 1500000) {
        generating_us += generate();
        count_down(3000000);
    }
    printf("%.3f\n", (double)generating_us / clock_us(CLOCK_THREAD_CPUTIME_ID));
}

/* Makes a call that takes next to no time, every few microseconds. */
static void calling(void) {
    for (int round = 0; round < 100000; round++) {
        getppid();
        count_down(30000);
    }
}

/* The reader checks every byte, so that none can be lost or sent twice. */
static void send_blocks(int ends[2], int is_vector) {
    for (long at = 0; at < BLOCK; at++) block[at] = at % 251;
    pid_t reader = fork();
    if (reader == 0) {
        static char got[1 << 16];
        long total = 0, len;
        close(ends[1]);
        for (; (len = read(ends[0], got, sizeof got)) > 0; total += len)
            for (long at = 0; at < len; at += 61) expect(got[at], block[(total + at) % BLOCK], "a byte");
        expect(total, (long)BLOCK * ROUNDS, "the sum");
        _exit(0);
    }
    struct iovec halves[] = {{block, 1000}, {block + 1000, BLOCK - 1000}};
    for (int round = 0; round < ROUNDS; round++) {
        work(1500);
        start_brief_child();
        expect(is_vector ? writev(ends[1], halves, 2) : write(ends[1], block, BLOCK), BLOCK, "write");
    }
    int status;
    close(ends[1]);
    waitpid(reader, &status, 0);
    expect(status, 0, "the reader");
}

/* Calls that take the place of `read` and `write` in some programs, and one that waits for a terminal. */
static void rarer(void) {
    int device = open("/dev/zero", O_RDONLY), terminal = posix_openpt(O_RDWR | O_NOCTTY), ends[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
    if (fork() == 0) {
        close(ends[1]);
        while (read(ends[0], block, BLOCK) > 0) continue;
        _exit(0);
    }
    struct iovec halves[] = {{block, 1000}, {block + 1000, BLOCK - 1000}};
    for (int round = 0; round < ROUNDS; round++) {
        work(1500);
        expect(preadv(device, halves, 2, 0), BLOCK, "preadv");
        expect(preadv2(device, halves, 2, -1, 0), BLOCK, "preadv2");
        expect(pwritev2(ends[1], halves, 2, -1, 0), BLOCK, "pwritev2");
        for (int call = 0; call < 1000; call++) expect(tcdrain(terminal), 0, "tcdrain");
    }
    close(ends[1]);
    wait(NULL);
}

/* Takes what a socket is sent, slowly enough for the sender to wait, and checks that it is the block over and over. */
static pid_t start_checker(int ends[2], long period) {
    for (long at = 0; at < BLOCK; at++) block[at] = at % 251;
    pid_t reader = fork();
    if (reader > 0) return reader;
    static char got[1 << 15];
    long total = 0, len;
    close(ends[1]);
    for (; (len = read(ends[0], got, sizeof got)) > 0; total += len) {
        for (long at = 0; at < len; at += 61) expect(got[at], block[(total + at) % period], "a byte");
        usleep(20);
    }
    expect(total, period * ROUNDS, "the sum");
    _exit(0);
}

static void end_checker(int ends[2], pid_t reader) {
    int status;
    close(ends[1]);
    waitpid(reader, &status, 0);
    expect(status, 0, "the reader");
}

static void splicing(void) {
    int ends[2], pipe_ends[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) | pipe(pipe_ends), 0, "socketpair");
    expect(fcntl(pipe_ends[1], F_SETPIPE_SZ, BLOCK), BLOCK, "fcntl");
    pid_t reader = start_checker(ends, BLOCK / 2);
    for (int round = 0; round < ROUNDS; round++) {
        work(1500);
        expect(write(pipe_ends[1], block, BLOCK / 2), BLOCK / 2, "write");
        start_brief_child();
        expect(splice(pipe_ends[0], NULL, ends[1], NULL, BLOCK, 0), BLOCK / 2, "splice");
    }
    end_checker(ends, reader);
}

enum { MESSAGES = 4 };

static void describe_messages(struct mmsghdr *headers, struct iovec *parts, long len) {
    for (int index = 0; index < MESSAGES; index++) {
        parts[index] = (struct iovec){block + index * len, len};
        headers[index] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[index], .msg_iovlen = 1}};
    }
}

static void sending_messages(void) {
    int ends[2];
    struct mmsghdr headers[MESSAGES];
    struct iovec parts[MESSAGES];
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
    pid_t reader = start_checker(ends, BLOCK / 2);
    describe_messages(headers, parts, BLOCK / 2 / MESSAGES);
    for (int round = 0; round < ROUNDS; round++) {
        work(1500);
        start_brief_child();
        expect(sendmmsg(ends[1], headers, MESSAGES, 0), MESSAGES, "sendmmsg");
        for (int index = 0; index < MESSAGES; index++) expect(headers[index].msg_len, parts[index].iov_len, "msg_len");
    }
    end_checker(ends, reader);
}

/* For each byte that it gets, a child answers with several, one at a time. */
static void start_trickle(int ends[2]) {
    if (fork() > 0) return;
    char byte;
    close(ends[0]);
    while (read(ends[1], &byte, 1) > 0)
        for (byte = 0; byte < MESSAGES; byte++) expect(write(ends[1], &byte, 1) + usleep(400), 1, "write");
    _exit(0);
}

static void receiving(void) {
    int packets[2], stream[2], mark = MESSAGES;
    struct mmsghdr headers[MESSAGES];
    struct iovec parts[MESSAGES];
    expect(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, packets), 0, "socketpair");
    start_trickle(packets);
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, stream), 0, "socketpair");
    start_trickle(stream);
    expect(setsockopt(stream[0], SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof mark), 0, "setsockopt");
    describe_messages(headers, parts, 1);
    for (int round = 0; round < ROUNDS; round++) {
        int is_stream = round % 2;
        work(1500);
        memset(block, -1, MESSAGES);
        start_brief_child();
        expect(write(is_stream ? stream[0] : packets[0], "", 1), 1, "write");
        if (is_stream) expect(read(stream[0], block, BLOCK), MESSAGES, "read");
        else expect(recvmmsg(packets[0], headers, MESSAGES, 0, NULL), MESSAGES, "recvmmsg");
        for (int index = 0; index < MESSAGES; index++) expect(block[index], index, "a byte");
    }
}

static void piping(void) {
    int ends[2];
    expect(pipe(ends), 0, "pipe");
    send_blocks(ends, 0);
}

static void sending(void) {
    int ends[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
    send_blocks(ends, 1);
}

static volatile long handled;
static void count_signal(int signal) { handled += signal > 0; }

/* It has its own use for the signal by which Calor would stop it. */
static void handling(void) {
    work(100000);
    signal(SIGURG, count_signal);
    for (int round = 0; round < ROUNDS; round++) {
        work(1500);
        raise(SIGURG);
    }
    expect(handled, ROUNDS, "the handler");
}

/* Prints how often it was stopped or slept, for each 1000 signals. */
static void signalling(void) {
    enum { SIGNALS = 200000 };
    struct rusage before, after;
    signal(SIGUSR1, count_signal);
    work(100000);
    getrusage(RUSAGE_THREAD, &before);
    for (int round = 0; round < SIGNALS; round++) {
        raise(SIGUSR1);
        count_down(3000);
    }
    getrusage(RUSAGE_THREAD, &after);
    expect(handled, SIGNALS, "the handler");
    printf("%ld\n", (after.ru_nvcsw - before.ru_nvcsw) * 1000 / SIGNALS);
}

/* Many libraries' worker threads block every signal. */
static void blocking(void) {
    sigset_t all, pending;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (int round = 0; round < 2 * ROUNDS; round++) {
        work(1500);
        wait_for_nothing();
    }
    sigpending(&pending);
    expect(sigisemptyset(&pending), 1, "sigisemptyset");
}

/* A server sets itself up, and then takes its signals by `sigwait`. */
static void awaiting(void) {
    sigset_t all, own;
    struct timespec brief = {0, 1000000};
    work(300000);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    work(300000);
    for (int round = 0; round < ROUNDS; round++) {
        expect(sigtimedwait(&all, NULL, &brief), -1, "sigtimedwait");
        expect(errno, EAGAIN, "its errno");
        work(500);
    }
    sigprocmask(SIG_BLOCK, NULL, &own);
    expect(sigismember(&own, SIGURG), 1, "sigismember");
}

KEEP void unmasked(void) {
    work(10000);
    BARRIER();
}

KEEP void masked(void) {
    sigset_t all, former;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &former);
    work(10000);
    sigprocmask(SIG_SETMASK, &former, NULL);
}

/* Half of its time is spent with every signal blocked. */
static void masking(void) {
    for (int round = 0; round < ROUNDS / 2; round++) {
        unmasked();
        masked();
    }
}

static void spawning(void) {
    int status;
    work(200000);
    if (fork() == 0) _exit(execvp(arguments[0], arguments));
    work(100000);
    wait(&status);
    expect(status, 0, "the child");
}

static void becoming(void) {
    work(200000);
    expect(execvp(arguments[0], arguments), 0, "execvp");
}

static void becoming_by_descriptor(void) {
    work(200000);
    expect(fexecve(open(arguments[0], O_RDONLY | O_CLOEXEC), arguments, environ), 0, "fexecve");
}

static void leaking(void) {
    work(300000);
    printf("%p\n", malloc(77));
}

static void serving(void) {
    puts("ready");
    fflush(stdout);
    for (;;) work(1000);
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*job)(void); } cases[] = {
        {"polling", polling}, {"sibling", sibling}, {"reading", reading}, {"piping", piping},
        {"rarer", rarer}, {"sending", sending}, {"handling", handling}, {"spawning", spawning}, {"becoming", becoming},
        {"leaking", leaking}, {"serving", serving}, {"timing", timing}, {"blocking", blocking},
        {"awaiting", awaiting}, {"masking", masking}, {"copying", copying}, {"timing-signals", timing_signals},
        {"splicing", splicing}, {"sending-messages", sending_messages}, {"receiving", receiving},
        {"timing-attached", timing_attached}, {"timing-signals-attached", timing_signals_attached},
        {"generating", generating}, {"calling", calling}, {"timing-socket", timing_socket},
        {"timing-ring", timing_ring}, {"completing", completing}, {"completing-two", completing_two},
        {"timing-part", timing_part}, {"timing-sibling", timing_sibling},
        {"completing-timed", completing_timed}, {"stalling", stalling}, {"stalling-attached", stalling_attached},
        {"resetting", resetting}, {"typing", typing}, {"pausing", pausing},
        {"collecting", collecting}, {"delegating", delegating},
        {"becoming-by-descriptor", becoming_by_descriptor}, {"signalling", signalling},
    };
    arguments = argv + 2;
    for (size_t index = 0; argc > 1 && index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(argv[1], cases[index].name) != 0) continue;
        deep(cases[index].job);
        return 0;
    }
    return 2;
}
