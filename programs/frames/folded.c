/* apples and pears have the same code, so a linker may keep one copy. plums has another name, and is one function. */
#include "../spin.h"

KEEP void apples(void) { BURN_US(100000); }
KEEP void pears(void) { BURN_US(100000); }

KEEP void plums(void) { BURN_US(100001); }
void damsons(void) __attribute__((weak, alias("plums")));

int main(int count, char **words) {
    if (count > 1) pears();
    apples();
    plums();
    return 0;
}
