/* distinct FILE: counts the distinct words of a text. docs/tuning.md finds out why it is slow, and building
   it with -DFIXED applies the cure. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BUCKETS 65536

struct word {
    struct word *next;
    char text[];
};

static struct word *buckets[BUCKETS];

static unsigned hash(const char *text) {
    unsigned sum = 0;
#ifdef FIXED
    while (*text) sum = 31 * sum + (unsigned char)*text++;
#else
    while (*text) sum += (unsigned char)*text++;
#endif
    return sum % BUCKETS;
}

__attribute__((noinline)) static int insert(const char *text) {
    struct word **bucket = &buckets[hash(text)];
    for (struct word *word = *bucket; word; word = word->next)
        if (word->text[0] == text[0] && !strcmp(word->text, text)) return 0;
    struct word *word = malloc(sizeof *word + strlen(text) + 1);
    if (!word) exit(1);
    strcpy(word->text, text);
    word->next = *bucket;
    *bucket = word;
    return 1;
}

int main(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    char text[256];
    long count = 0;
    if (!file) return 2;
    while (fscanf(file, "%255s", text) == 1) count += insert(text);
    printf("%ld\n", count);
    return 0;
}
