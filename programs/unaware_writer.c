/* unaware_writer CASE: like `unaware`, for transfers whose rest cannot simply be moved by one more call. */
#include "unaware.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

static int sender, receiver, listener;
static struct sockaddr_in address = {.sin_family = AF_INET};

static void listen_on_loopback(void) {
    socklen_t len = sizeof address;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){1 << 15}, sizeof(int));
    expect(bind(listener, (void *)&address, len) || listen(listener, 4), 0, "listen");
    expect(getsockname(listener, (void *)&address, &len), 0, "getsockname");
}

static int small_socket(void) {
    int end = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(end, SOL_SOCKET, SO_SNDBUF, &(int){1 << 15}, sizeof(int));
    return end;
}

static int connect_to(int *other_end) {
    int end = small_socket();
    expect(connect(end, (void *)&address, sizeof address), 0, "connect");
    *other_end = accept(listener, NULL, NULL);
    return end;
}

static long drain(int end) {
    static char got[1 << 16];
    long total = 0;
    setsockopt(end, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1, 0}, sizeof(struct timeval));
    for (long len; (len = read(end, got, sizeof got)) > 0;) total += len;
    return total;
}

/* From now on the thread is killed for any call but those that the cases need. */
static void confine(void) {
#define ALLOW(number) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_writev), ALLOW(SYS_sendmsg), ALLOW(SYS_clock_gettime),
        ALLOW(SYS_exit_group), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    expect(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0, "prctl");
    expect(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof steps / sizeof *steps, steps}), 0, "prctl");
}

/* Starts `job` beside a write that stalls, and has a child end after `child_us`. */
static pthread_t prepare_stall(void *(*job)(void *), long child_us) {
    pthread_t thread;
    listen_on_loopback();
    sender = connect_to(&receiver);
    work(200000);
    if (fork() == 0) _exit(close(sender) + close(receiver) + usleep(child_us));
    pthread_create(&thread, NULL, job, NULL);
    return thread;
}

static void *replace_socket(void *unused) {
    int stranger;
    usleep(200000);
    dup2(connect_to(&stranger), sender);
    usleep(300000);
    drain(receiver);
    expect(drain(stranger), 0, "what the stranger got");
    return unused;
}

/* The descriptor comes to name another connection while a write waits. That one gets none of the bytes. */
static void replace_after(long child_us) {
    pthread_t thread = prepare_stall(replace_socket, child_us);
    expect(write(sender, block, BLOCK) > 0, 1, "write");
    pthread_join(thread, NULL);
}

static void replaced_late(void) { replace_after(100000); }
static void replaced_early(void) { replace_after(350000); }

static void *shut_down(void *unused) {
    usleep(300000);
    shutdown(sender, SHUT_RDWR);
    return unused;
}

/* A write that has moved some bytes raises no SIGPIPE. */
static void cancelled(void) {
    prepare_stall(shut_down, 100000);
    expect(write(sender, block, BLOCK) > 0, 1, "write");
}

static void cancelled_confined(void) {
    prepare_stall(shut_down, 100000);
    confine();
    _exit(writev(sender, &(struct iovec){block, BLOCK}, 1) <= 0);
}

static void *reset(void *unused) {
    usleep(300000);
    close(receiver);
    return unused;
}

/* `sendfile` uses up a reset and gives the count so far, so that one more call would raise SIGPIPE. */
static void reset_file(void) {
    int file = open(".", O_TMPFILE | O_RDWR, 0600);
    expect(write(file, block, BLOCK), BLOCK, "write");
    prepare_stall(reset, 100000);
    expect(sendfile(sender, file, &(off_t){0}, BLOCK) > 0, 1, "sendfile");
}

/* Sends a byte, and on a Unix socket a descriptor with it. */
static void *send_second_byte(void *has_descriptor) {
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof(int))]; } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){"b", 1}, .msg_iovlen = 1};
    memcpy(CMSG_DATA(&control.header), &sender, sizeof sender);
    if (has_descriptor) message.msg_control = &control, message.msg_controllen = sizeof control;
    usleep(300000);
    expect(sendmsg(sender, &message, 0), 1, "sendmsg");
    return NULL;
}

static void send_two_bytes(void *has_descriptor) {
    pthread_t thread;
    work(200000);
    expect(write(sender, "a", 1), 1, "write");
    if (fork() == 0) _exit(usleep(100000));
    pthread_create(&thread, NULL, send_second_byte, has_descriptor);
}

static void peeking(void) {
    char got[3] = "";
    listen_on_loopback();
    sender = connect_to(&receiver);
    send_two_bytes(NULL);
    expect(recv(receiver, got, 2, MSG_PEEK | MSG_WAITALL), 2, "recv");
    expect(strcmp(got, "ab"), 0, "strcmp");
}

static void passing_descriptor(void) {
    int ends[2];
    size_t control_bytes = 0;
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
    sender = ends[0];
    send_two_bytes("yes");
    for (long left = 2; left > 0;) {
        struct cmsghdr control[4];
        struct msghdr message = {NULL, 0, &(struct iovec){block, left}, 1, control, sizeof control};
        left -= recvmsg(ends[1], &message, MSG_WAITALL);
        control_bytes += message.msg_controllen;
    }
    expect(control_bytes, CMSG_SPACE(sizeof(int)), "the descriptor");
}

static void confined(void) {
    int ends[2], status;
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
    for (long at = 0; at < BLOCK; at++) block[at] = at % 251;
    if (fork() == 0) {
        struct iovec halves[] = {{block, 1000}, {block + 1000, BLOCK - 1000}};
        struct msghdr message = {.msg_iov = halves, .msg_iovlen = 2};
        confine();
        for (int round = 0; round < ROUNDS; round++) {
            work(1500);
            if ((round % 2 ? writev(ends[1], halves, 2) : sendmsg(ends[1], &message, 0)) != BLOCK) _exit(1);
        }
        _exit(0);
    }
    close(ends[1]);
    static char got[BLOCK];
    while (recv(ends[0], got, BLOCK, MSG_WAITALL) > 0) expect(memcmp(got, block, BLOCK), 0, "memcmp");
    wait(&status);
    expect(status, 0, "the writer");
}

static void discarding(void) {
    enum { BLOCKS = 32 };
    int file = open(".", O_TMPFILE | O_RDWR, 0600), device = open("/dev/null", O_WRONLY);
    for (int round = 0; round < BLOCKS; round++) expect(write(file, block, BLOCK), BLOCK, "write");
    for (int round = 0; round < ROUNDS; round++) {
        work(1000);
        expect(sendfile(device, file, &(off_t){0}, BLOCKS * BLOCK), BLOCKS * BLOCK, "sendfile");
    }
}

static void *serve(void *unused) {
    for (int end;; close(end)) drain(end = accept(listener, NULL, NULL));
    return unused;
}

/* The call that sends also connects, unless the system has that switched off. */
static void opening_fast(void) {
    pthread_t thread;
    listen_on_loopback();
    pthread_create(&thread, NULL, serve, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        int end = small_socket();
        work(1000);
        long sent = sendto(end, block, BLOCK, MSG_FASTOPEN, (void *)&address, sizeof address);
        if (sent >= 0 || errno != EOPNOTSUPP) expect(sent, BLOCK, "sendto");
        close(end);
    }
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*job)(void); } cases[] = {
        {"replaced-late", replaced_late}, {"replaced-early", replaced_early}, {"cancelled", cancelled},
        {"cancelled-confined", cancelled_confined}, {"confined", confined}, {"discarding", discarding},
        {"opening-fast", opening_fast}, {"reset-file", reset_file}, {"peeking", peeking},
        {"passing-descriptor", passing_descriptor},
    };
    for (size_t index = 0; argc > 1 && index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(argv[1], cases[index].name) != 0) continue;
        deep(cases[index].job);
        return 0;
    }
    return 2;
}
