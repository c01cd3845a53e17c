/* Says "ready", and then for each line of input leaks 3 MB and says "grown". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *volatile last;

__attribute__((noipa)) static void grow(void) {
    last = malloc(3000000);
    memset(last, 1, 3000000);
    last = NULL;
}

int main(void) {
    char line[16];
    setlinebuf(stdout);
    puts("ready");
    while (fgets(line, sizeof line, stdin)) {
        grow();
        puts("grown");
    }
    return 0;
}
