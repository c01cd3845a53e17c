#include "check.h"
#include <stdarg.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

static struct { const char *name; void (*run)(const char *); } cases[64];
static struct { const char *path; const char *volatile text; } pretended[16];
int free_disk = 50;

void add_case(const char *name, void (*run)(const char *)) {
    static int count;
    cases[count].name = name;
    cases[count++].run = run;
}

void fail(const char *file, int line, const char *what, double found) {
    fprintf(stderr, "%s:%d: %s (%.10g)\n", file, line, what, found);
    _exit(1);
}

double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

KEEP void burn(double time) {
    for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + time; seconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int turn = 0; turn < 100000; turn++) {}
}

char *contents(const char *path) {
    FILE *file = fopen(path, "r");
    char *text = NULL;
    size_t size = 0;
    CHECK(file);
    if (getdelim(&text, &size, 0, file) < 0) *text = 0;
    fclose(file);
    return text;
}

void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

double number_in(const char *path, const char *key) {
    char *text = contents(path), *found = strstr(text, key);
    CHECK(found);
    double number = atof(found + strlen(key));
    free(text);
    return number;
}

void pretend(const char *path, const char *text) {
    int at = 0;
    while (pretended[at].path && strcmp(pretended[at].path, path)) at++;
    pretended[at].text = text;
    pretended[at].path = path;
}

/* The library calls these two, and nothing else in this program does. */
int open64(const char *path, int flags, ...) {
    for (int at = 0; pretended[at].path; at++) {
        const char *text = pretended[at].text;
        if (text && !strcmp(pretended[at].path, path)) {
            int fd = memfd_create("pretended", 0);
            CHECK(pwrite(fd, text, strlen(text), 0) >= 0);
            return fd;
        }
    }
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;
    va_end(rest);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int statvfs(__attribute__((unused)) const char *path, struct statvfs *disk) {
    *disk = (struct statvfs){.f_blocks = 100, .f_bavail = free_disk};
    return 0;
}

int in_child(void (*run)(void)) {
    int status;
    pid_t child = fork();
    if (child == 0) run(), _exit(0);
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

int main(int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int at = 0; count > 1 && cases[at].name; at++)
        if (!strcmp(cases[at].name, words[1])) return cases[at].run(count > 2 ? words[2] : ""), 0;
    return 2;
}
