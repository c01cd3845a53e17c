/* One program that calls every function of the library. `hidebug CASE [ARGUMENT]` runs one case. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <hidebug/hidebug.h>
#include <hitrace/trace.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
/* After a call, it keeps that from being a jump. */
#define RETURNS() __asm__ volatile("")

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, 0))
#define WITHIN(value, least, most)                                                           \
    do {                                                                                     \
        double found = (value);                                                              \
        if (!(found >= (least) && found <= (most))) fail(__FILE__, __LINE__, #value, found); \
    } while (0)
#define IS(value, expected) WITHIN(value, (double)(expected), (double)(expected))
#define WAIT_UNTIL(condition) \
    for (int tries = 0; !(condition); usleep(10000)) CHECK(tries++ < 6000 && #condition)

#define CASE(name)                                                                               \
    static void name(const char *argument);                                                      \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); }         \
    KEEP static void name(__attribute__((unused)) const char *argument)

void add_case(const char *name, void (*run)(const char *));
void fail(const char *file, int line, const char *what, double found);
double seconds(clockid_t clock);
/* Uses this much CPU time. */
void burn(double time);
/* The number after `key` in a file. */
double number_in(const char *path, const char *key);
/* A whole file, to be freed. */
char *contents(const char *path);
void write_file(const char *path, const char *text);
/* Has the library find this text at a path, or with NULL the real file again. */
void pretend(const char *path, const char *text);
/* The percentage of the disk that the library finds free. */
extern int free_disk;
/* Runs a function in a child, and returns its status. */
int in_child(void (*run)(void));
