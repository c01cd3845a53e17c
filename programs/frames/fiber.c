/* Spends its time on a stack of its own making. The argument says what its first return address is: `null` as in Ruby,
   or else code that exits, as in Boost.Context and PHP. Only for x86-64. */
#include "../spin.h"
#include <string.h>

void enter_fiber(void *top, void (*entry)(void), void (*return_address)(void)), finish_fiber(void);

__asm__(".text\n"
        "enter_fiber: mov %rdi,%rsp; xor %ebp,%ebp; push %rdx; jmp *%rsi\n"
        "finish_fiber: xor %edi,%edi; call _exit@PLT; hlt\n");

KEEP void work(void) { BURN_US(300000); }

KEEP __attribute__((noreturn)) void run(void) {
    work();
    exit(0);
}

KEEP void fiber(void) { run(); }

int main(int count, char **words) {
    static _Alignas(16) char stack[1 << 16];
    if (count == 2) enter_fiber(stack + sizeof stack - 64, fiber, strcmp(words[1], "null") ? finish_fiber : NULL);
    return 1;
}
