/* Spends its time in hand-written assembly. The argument says in which routine. Only for x86-64. */
#include "../spin.h"
#include <string.h>

#define ROUTINE(name, code) ".text\n.globl " #name "\n.type " #name ",@function\n" #name ":\n" code "\n.size " #name ",.-" #name "\n"
#define COUNT_DOWN "1: dec %rdi; jnz 1b\n"

void without_table(long steps), frame_in_rax(long steps), frame_in_red_zone(long steps), wrong_table(long steps);
void size_on_stack(long steps);

__asm__(
    /* As nasm's output is. */
    ROUTINE(without_table, "push %rbx; push %r12; sub $40,%rsp\n" COUNT_DOWN "add $40,%rsp; pop %r12; pop %rbx; ret")
    /* As OpenSSL's AES-GCM does, it keeps its frame's address in rax across a call of a helper. */
    ROUTINE(frame_in_rax, ".cfi_startproc; mov %rsp,%rax; .cfi_def_cfa_register %rax; push %rbp; .cfi_offset %rbp,-16\n"
                          "xor %ebp,%ebp; sub $128,%rsp; and $-128,%rsp; call helper\n"
                          "mov -8(%rax),%rbp; mov %rax,%rsp; .cfi_def_cfa_register %rsp; ret; .cfi_endproc")
    ROUTINE(helper, ".cfi_startproc\n" COUNT_DOWN "ret; .cfi_endproc")
    /* As OpenSSL's SHA-512 does, it keeps its frame's address below the stack pointer: the CFA is *(rsp - 8) + 8. */
    ROUTINE(frame_in_red_zone, ".cfi_startproc; mov %rsp,%rax; .cfi_def_cfa_register %rax; sub $200,%rsp; and $-256,%rsp\n"
                               "mov %rax,-8(%rsp); .cfi_escape 0x0f,5,0x77,0x78,0x06,0x23,8; xor %eax,%eax\n" COUNT_DOWN
                               "mov -8(%rsp),%rsp; .cfi_def_cfa %rsp,8; ret; .cfi_endproc")
    /* As libsodium's X25519 does, it has no table, aligns its frame, and keeps the frame's size in it. */
    ROUTINE(size_on_stack, "mov %rsp,%r11; and $31,%r11; add $96,%r11; sub %r11,%rsp; mov %r11,8(%rsp); xor %r11d,%r11d\n" COUNT_DOWN
                           "mov 8(%rsp),%r11; add %r11,%rsp; ret")
    /* As in glibc's __mpn_addmul_1, the table overlooks the pushes. */
    ROUTINE(wrong_table, ".cfi_startproc; push %rbx; push $0\n" COUNT_DOWN "pop %rax; pop %rbx; ret; .cfi_endproc"));

KEEP void inner(const char *routine) {
    enum { STEPS = 1000000 };
    if (strcmp(routine, "without_table") == 0) without_table(STEPS);
    if (strcmp(routine, "frame_in_rax") == 0) frame_in_rax(STEPS);
    if (strcmp(routine, "frame_in_red_zone") == 0) frame_in_red_zone(STEPS);
    if (strcmp(routine, "wrong_table") == 0) wrong_table(STEPS);
    if (strcmp(routine, "size_on_stack") == 0) size_on_stack(STEPS);
    BARRIER();
}

KEEP void outer(const char *routine) {
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 200000) inner(routine);
}

int main(int count, char **words) {
    if (count == 2) outer(words[1]);
    return count != 2;
}
