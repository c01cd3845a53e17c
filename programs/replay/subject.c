/* Goes once through many kinds of frame, in a few hundred instructions. It has no C library, so all of its code is here. */
#include "layout.h"
#include <sys/mman.h>
#include <sys/syscall.h>

#define KEEP __attribute__((noipa))
#define BARRIER() __asm__ volatile("" ::: "memory")
#define TEXT(value) #value
#define NUMBER(value) TEXT(value)
#define ROUTINE(name, code) ".text\n.p2align 4\n.globl " #name "\n.type " #name ",%function\n" #name ":\n" code ".size " #name ",.-" #name "\n"

long system_call(long a, long b, long c, long d, long e, long f, long number);
void signal_return(void);
/* Hand-written, with no unwind table. Each calls its argument. */
void saves_registers(void (*callback)(void));
void aligns_by_hand(void (*callback)(void));
/* Its table describes its entry, and overlooks what it pushes. It calls nothing. */
void wrong_table(void);
/* What the subject copies to anonymous memory, as a JIT would. */
extern const char generated_start[], generated_end[];

#ifdef __x86_64__
__asm__(ROUTINE(_start, "mov $" NUMBER(STACKS + STACKS_BYTES) ",%esp; xor %ebp,%ebp; call run; hlt\n")
        ROUTINE(system_call, "mov %rcx,%r10; mov 8(%rsp),%rax; syscall; ret\n")
        ROUTINE(signal_return, "mov $15,%rax; syscall\n")
        ROUTINE(saves_registers, "push %rbx; push %rbp; sub $40,%rsp; mov $7,%ebp; mov %rdi,%rbx; call *%rbx\n"
                                 "add $40,%rsp; pop %rbp; pop %rbx; ret\n")
        ROUTINE(aligns_by_hand, "mov %rsp,%rax; sub $200,%rsp; and $-64,%rsp; mov %rax,128(%rsp); call *%rdi\n"
                                "mov 128(%rsp),%rsp; ret\n")
        ROUTINE(wrong_table, ".cfi_startproc; push %rbx; push %r12; xor %ebx,%ebx; pop %r12; pop %rbx; ret; .cfi_endproc\n")
        ".section .rodata\n.p2align 3\n"
        "generated_start: push %rbp; mov %rsp,%rbp; sub $32,%rsp; call 1f; call *%rdi; leave; ret\n"
        "1: xor %eax,%eax; ret\n.p2align 3\ngenerated_end:\n.text\n");
#else
__asm__(ROUTINE(_start, "mov x0,#" NUMBER(STACKS + STACKS_BYTES) "; mov sp,x0; mov x29,#0; bl run; brk #0\n")
        ROUTINE(system_call, "mov x8,x6; svc #0; ret\n")
        ROUTINE(signal_return, "mov x8,#139; svc #0\n")
        ROUTINE(saves_registers, "sub sp,sp,#64; stp x19,x30,[sp,#16]; str x29,[sp,#40]; mov x29,#7; mov x19,x0; blr x19\n"
                                 "ldr x29,[sp,#40]; ldp x19,x30,[sp,#16]; add sp,sp,#64; ret\n")
        ROUTINE(aligns_by_hand, "stp x19,x30,[sp,#-16]!; mov x19,sp; sub x9,sp,#200; and sp,x9,#-64; blr x0\n"
                                "mov sp,x19; ldp x19,x30,[sp],#16; ret\n")
        ROUTINE(wrong_table, ".cfi_startproc; str x30,[sp,#-16]!; mov x30,#5; nop; ldr x30,[sp],#16; ret; .cfi_endproc\n")
        ".section .rodata\n.p2align 3\n"
        "generated_start: stp x29,x30,[sp,#-16]!; mov x29,sp; sub sp,sp,#32; bl 1f; blr x0; mov sp,x29; ldp x29,x30,[sp],#16; ret\n"
        "1: mov x1,#0; ret\n.p2align 3\ngenerated_end:\n.text\n");
#endif

static volatile int sink;

KEEP void leaf(void) { sink++; }

KEEP void leaf_with_frame(int index) {
    volatile int locals[64];
    locals[index] = 1;
    sink = locals[index];
}

KEEP void inner(void) {
    leaf();
    leaf_with_frame(3);
    BARRIER();
}

KEEP void tail_call(void) {
    sink++;
    inner();
}

KEEP int recurse(int depth) {
    int below = depth ? recurse(depth - 1) : 0;
    sink = below;
    return below + depth;
}

/* Its array covers the return addresses that earlier calls left behind. */
KEEP void large_frame(int index) {
    volatile char array[40000];
    array[index] = 1;
    leaf();
    sink = array[index];
}

KEEP void varying_frame(int size) {
    volatile char array[size];
    array[0] = 1;
    saves_registers(leaf);
    sink = array[0];
}

KEEP void realigned(int size) {
    _Alignas(128) volatile char aligned[16];
    volatile char varying[size];
    aligned[0] = varying[0] = 1;
    leaf();
    sink = aligned[0] + varying[0];
}

KEEP int many_arguments(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j) {
    leaf();
    return a + b + c + d + e + f + g + h + i + j;
}

KEEP void jump_table(int choice) {
    switch (choice) {
    case 0: leaf(); break;
    case 1: leaf_with_frame(1); break;
    case 2: many_arguments(1, 2, 3, 4, 5, 6, 7, 8, 9, 10); break;
    case 3: leaf_with_frame(2); break;
    case 4: recurse(1); break;
    case 5: inner(); break;
    case 6: varying_frame(8); break;
    }
    sink = choice;
}

/* It sets up its frame only on the path that needs one. */
KEEP int late_prologue(int needs_frame) {
    if (!needs_frame) return 1;
    leaf();
    return needs_frame + sink;
}

/* Nothing but a jump through a register. */
KEEP void forward(void (*callback)(void)) { callback(); }

KEEP void through_pointers(void (*forwarder)(void (*)(void))) {
    forwarder(leaf);
    forwarder(leaf);
    BARRIER();
}

KEEP void handler(int signal) {
    leaf();
    sink = signal;
}

KEEP void interrupted(long flags) {
    enum { SIGUSR1 = 10, SA_RESTORER = 0x4000000 };
    long action[] = {(long)handler, flags | SA_RESTORER, (long)signal_return, 0};
    system_call(SIGUSR1, (long)action, 0, 8, 0, 0, SYS_rt_sigaction);
    system_call(system_call(0, 0, 0, 0, 0, 0, SYS_getpid), SIGUSR1, 0, 0, 0, 0, SYS_kill);
    BARRIER();
}

KEEP void on_signal_stack(void) {
    enum { SA_ONSTACK = 0x8000000 };
    long stack[] = {STACKS, 0, SIGNAL_STACK_BYTES};
    system_call((long)stack, 0, 0, 0, 0, 0, SYS_sigaltstack);
    interrupted(SA_ONSTACK);
    BARRIER();
}

KEEP void generate(void) {
    int anywhere = PROT_READ | PROT_WRITE | PROT_EXEC, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    volatile long *code = (long *)system_call(GENERATED, GENERATED_BYTES, anywhere, flags, -1, 0, SYS_mmap);
    for (const long *word = (const long *)generated_start; word < (const long *)generated_end;) *code++ = *word++;
#ifdef __aarch64__
    __asm__ volatile("dc cvau,%0; dsb ish; ic ivau,%0; dsb ish; isb" : : "r"((long)GENERATED) : "memory");
#endif
    ((void (*)(void (*)(void)))GENERATED)(leaf);
    BARRIER();
}

KEEP __attribute__((noreturn)) void leave(void) {
    for (;;) system_call(0, 0, 0, 0, 0, 0, SYS_exit_group);
}

KEEP __attribute__((noreturn)) void run(void) {
    tail_call();
    recurse(2);
    large_frame(1);
    varying_frame(100);
    realigned(50);
    jump_table(2);
    late_prologue(0);
    late_prologue(1);
    through_pointers(forward);
    aligns_by_hand(leaf);
    wrong_table();
    interrupted(0);
    on_signal_stack();
    generate();
    leave();
}

__asm__(".section .stacks,\"aw\",%nobits\n.zero " NUMBER(STACKS_BYTES) "\n.text\n");
