/* Fills a block of 200,000 bytes many times, and prints the byte at the index that it is given. It is for
   building with a sanitizer. */
#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 200000 };

__attribute__((noipa)) static char *fill(void) {
    volatile char *block = malloc(SIZE);
    for (int round = 0; round < 200; round++)
        for (int index = 0; index < SIZE; index++) block[index] = 1;
    return (char *)block;
}

int main(int count, char **words) {
    char *block = fill();
    printf("%d\n", block[atoi(words[1])]);
    free(block);
}
