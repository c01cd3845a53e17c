/* A library to preload. When a thread other than the first has resolved a link in /proc/PID/fd, as a Node worker
   does to find Calor's agent, it deletes Calor's folders in ./tmp. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ssize_t readlink(const char *path, char *target, size_t room) {
    ssize_t (*next)(const char *, char *, size_t) = dlsym(RTLD_NEXT, "readlink");
    ssize_t length = next(path, target, room);
    static int has_deleted;
    if (!has_deleted && gettid() != getpid() && strstr(path, "/fd/255")) {
        has_deleted = 1;
        if (system("rm -r tmp/calor-*") || dprintf(STDOUT_FILENO, "deleted\n") < 0) abort();
    }
    return length;
}
