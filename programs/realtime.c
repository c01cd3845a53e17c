/* realtime COMMAND [ARG]...: runs it so that no ordinary thread preempts it, where there is no `chrt`. */
#include <sched.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 2 || sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1})) return 126;
    execvp(argv[1], argv + 1);
    return 127;
}
