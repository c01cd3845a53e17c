/* Thirty threads send large blocks to thirty others, while the process gets a signal that it ignores every millisecond.
   It ends once its first thread has had a hundred turns. */
#include "unaware.h"
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

static void *send_blocks(void *socket) {
    while (write((long)socket, block, BLOCK) > 0) work(200);
    return NULL;
}

static void *receive_blocks(void *socket) {
    while (recv((long)socket, block, BLOCK, MSG_WAITALL) > 0) continue;
    return NULL;
}

int main(void) {
    pid_t parent = getpid();
    if (fork() == 0) {
        while (getppid() == parent) kill(parent, SIGWINCH), usleep(1000);
        _exit(0);
    }
    for (int pair = 0; pair < 30; pair++) {
        int ends[2];
        pthread_t thread;
        expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0, "socketpair");
        pthread_create(&thread, NULL, send_blocks, (void *)(long)ends[0]);
        pthread_create(&thread, NULL, receive_blocks, (void *)(long)ends[1]);
    }
    for (int turn = 0; turn < 100; turn++) work(100), usleep(3000);
    puts("done");
}
