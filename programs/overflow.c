/* Fills a block of 200,000 bytes many times, and prints the byte at the index that it is given. A second
   argument has a forked child leak that many blocks. It is for building with a sanitizer. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 200000 };

__attribute__((noipa)) static char *fill(void) {
    volatile char *block = malloc(SIZE);
    for (int round = 0; round < 200; round++)
        for (int index = 0; index < SIZE; index++) block[index] = 1;
    return (char *)block;
}

static int leak_in_child(int blocks) {
    int status = 0;
    fflush(stdout);
    if (fork()) return wait(&status) < 0 || status != 0;
    free(fill());
    for (int index = 0; index < blocks; index++) *(volatile char *)malloc(SIZE) = 1;
    return 0;
}

int main(int count, char **words) {
    char *block = fill();
    printf("%d\n", block[atoi(words[1])]);
    free(block);
    return count > 2 ? leak_in_child(atoi(words[2])) : 0;
}
