/* Single-steps the subject, and prints a sample and its true stack at every instruction. The truth comes from watching
   calls, returns and signals as they happen, and owes nothing to unwinding. A line is

       PC [NUMBER=VALUE]... [@ADDRESS=WORD]... | CALLER...

   in hexadecimal. It has the registers, by their DWARF numbers, and the words of memory that have changed since the line
   before. The callers go outwards: each is the last byte of a call, or an instruction that a signal has interrupted
   or will return through. */
#include "layout.h"
#include <elf.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

typedef unsigned long word;

struct state {
    word pc, registers[32];
};

static pid_t subject;
static int memory;

/* The frames that are waiting, outermost first. */
static struct { word resumes_at, shown; } callers[64];
static int depth;

static word peek(word address) {
    word value = 0;
    return pread(memory, &value, sizeof value, address) > 0 ? value : 0;
}

static struct user_regs_struct registers(void) {
    struct user_regs_struct all;
    ptrace(PTRACE_GETREGSET, subject, NT_PRSTATUS, &(struct iovec){&all, sizeof all});
    return all;
}

#ifdef __x86_64__
enum { SP = 7, REGISTERS = 16 };

static struct state state(void) {
    struct user_regs_struct r = registers();
    return (struct state){r.rip, {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15}};
}

static bool is_call(word code) {
    if ((code & 0xf0) == 0x40) code >>= 8; /* a REX prefix */
    return (code & 0xff) == 0xe8 || (code & 0x38ff) == 0x10ff;
}

static bool may_return(word code) { return (code & 0xff) == 0xc3 || (code & 0xffff) == 0x050f; }

static word return_address(const struct state *at_entry) { return peek(at_entry->registers[SP]); }
#else
enum { SP = 31, REGISTERS = 32 };

static struct state state(void) {
    struct user_regs_struct r = registers();
    struct state now = {r.pc, {[SP] = r.sp}};
    for (int number = 0; number < SP; number++) now.registers[number] = r.regs[number];
    return now;
}

static bool is_call(word code) { return (code & 0xfc000000) == 0x94000000 || (code & 0xfffffc1f) == 0xd63f0000; }

static bool may_return(word code) { return (code & 0xfffff000) == 0xd65f0000 || (code & 0xffffffff) == 0xd4000001; }

static word return_address(const struct state *at_entry) { return at_entry->registers[30]; }
#endif

static void push(word resumes_at, word shown) {
    callers[depth].resumes_at = resumes_at;
    callers[depth++].shown = shown;
}

static void print_changes(word start, word *known, size_t bytes) {
    static word now[STACKS_BYTES / 8];
    if (pread(memory, now, bytes, start) != (ssize_t)bytes) return;
    for (size_t index = 0; index < bytes / 8; index++) {
        if (now[index] != known[index]) printf(" @%lx=%lx", start + 8 * index, known[index] = now[index]);
    }
}

static void print_sample(const struct state *now) {
    static word known[32], stacks[STACKS_BYTES / 8], generated[GENERATED_BYTES / 8];
    printf("%lx", now->pc);
    for (int number = 0; number < REGISTERS; number++) {
        if (now->registers[number] != known[number]) printf(" %x=%lx", number, known[number] = now->registers[number]);
    }
    print_changes(STACKS, stacks, sizeof stacks);
    print_changes(GENERATED, generated, sizeof generated);
    printf(" |");
    for (int index = depth - 1; index >= 0; index--) printf(" %lx", callers[index].shown);
    printf("\n");
}

/* Runs one instruction, or enters the handler of `signal`. Gives the signal that stopped the subject, or 0 at its end. */
static int step(int signal) {
    int status;
    ptrace(PTRACE_SINGLESTEP, subject, 0, signal);
    waitpid(subject, &status, 0);
    if (WIFSIGNALED(status)) exit(1);
    return WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
}

int main(int count, char **words) {
    if (count != 2) return 2;
    if ((subject = fork()) == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execve(words[1], words + 1, (char *[]){NULL});
        _exit(1);
    }
    char path[64];
    waitpid(subject, NULL, 0);
    snprintf(path, sizeof path, "/proc/%d/mem", subject);
    if ((memory = open(path, O_RDONLY)) < 0) return 1;

    for (struct state now = state();;) {
        if (now.registers[SP] - STACKS <= STACKS_BYTES) print_sample(&now);
        word before = now.pc, code = peek(before);
        int signal = step(0);
        if (signal == 0) return 0;
        now = state();
        if (signal != SIGTRAP) {
            push(now.pc, now.pc);
            step(signal);
            now = state();
            push(return_address(&now), return_address(&now));
        } else if (is_call(code)) {
            push(return_address(&now), return_address(&now) - 1);
        } else if (may_return(code) && depth > 0 && now.pc == callers[depth - 1].resumes_at) {
            depth--;
        }
    }
}
