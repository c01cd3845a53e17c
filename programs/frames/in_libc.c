/* Spends as many milliseconds as the argument says in the C library's qsort, snprintf and malloc. */
#include "../spin.h"
#include <stdio.h>

enum { COUNT = 2000 };

static int by_value(const void *left, const void *right) { return *(const int *)left - *(const int *)right; }

KEEP void work(void) {
    static int numbers[COUNT];
    for (int index = 0; index < COUNT; index++) {
        char *volatile text = malloc(100);
        numbers[index] = rand() % 100000;
        snprintf(text, 100, "%f", numbers[index] / 7.0);
        free(text);
    }
    qsort(numbers, COUNT, sizeof *numbers, by_value);
    BARRIER();
}

int main(int count, char **words) {
    while (count == 2 && clock_us(CLOCK_THREAD_CPUTIME_ID) < 1000 * atol(words[1])) work();
    return count != 2;
}
