/* Thirty threads send large blocks to thirty others, while the process gets a signal that it ignores every millisecond.
   It ends once its first thread has had three hundred turns. No transfer may be short. */
#include "unaware.h"
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

static void *send_blocks(void *socket) {
    for (;; work(200)) expect(write((long)socket, block, BLOCK), BLOCK, "write");
    return NULL;
}

static void *receive_blocks(void *socket) {
    for (;;) expect(recv((long)socket, block, BLOCK, MSG_WAITALL), BLOCK, "recv");
    return NULL;
}

int main(void) {
    for (int pair = 0; pair < 30; pair++) {
        int ends[2];
        pthread_t thread;
        expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
        pthread_create(&thread, NULL, send_blocks, (void *)(long)ends[0]);
        pthread_create(&thread, NULL, receive_blocks, (void *)(long)ends[1]);
    }
    /* Only now, since libc blocks all signals while it starts a thread, and the kernel does not drop a blocked one. */
    pid_t parent = getpid();
    if (fork() == 0) {
        while (getppid() == parent) kill(parent, SIGWINCH), usleep(1000);
        _exit(0);
    }
    for (int turn = 0; turn < 300; turn++) work(500), usleep(1000);
    puts("done");
}
