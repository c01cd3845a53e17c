/* confined prctl|syscall [COMMAND...]: leaks a block, and then has the kernel kill it for any system call that it does
   not need. It allocates some more, and runs the command, or `system SCRIPT`. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FORBID(call) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)

static void *volatile kept;

__attribute__((noipa)) void before(void) { kept = malloc(3000000); }

int main(int count, char **words) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), FORBID(socket), FORBID(gettid), FORBID(faccessat),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    before();
    void *freed_later = kept = malloc(5000000);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (strcmp(words[1], "prctl") ? syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)
                                  : prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        return 2;
    free(freed_later);
    for (int round = 0; round < 20; round++) free(kept = malloc(1000000));
    if (count > 3 && strcmp(words[2], "system") == 0) return system(words[3]) != 0;
    return count > 2 ? execvp(words[2], words + 2) : 0;
}
