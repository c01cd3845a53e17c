/* Has libohhidebug.so name this program's frames and a function of the C library, from a signal handler's stack.
   It needs nothing that only one C library has. The status is 0 if the names are right. */
#include <hidebug/hidebug.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FRAMED __attribute__((noipa, optimize("no-omit-frame-pointer", "no-optimize-sibling-calls")))

static HiDebug_Backtrace_Object object;
static void *addresses[8];

FRAMED static void inner(void) { OH_HiDebug_BacktraceFromFp(object, __builtin_frame_address(0), addresses, 8); }
FRAMED static void middle(void) { inner(); }
FRAMED static void outer(int signal) { middle(); }

static void copy_name(void *address, void *name, const HiDebug_StackFrame *frame) {
    snprintf(name, 100, "%s", frame->frame.native.functionName);
}

static int is_named(void *address, const char *expected) {
    char name[100] = "nothing";
    OH_HiDebug_SymbolicAddress(object, address, name, copy_name);
    if (strstr(name, expected)) return 1;
    fprintf(stderr, "expected %s, and found %s\n", expected, name);
    return 0;
}

int main(void) {
    object = OH_HiDebug_CreateBacktraceObject();
    signal(SIGUSR1, outer);
    raise(SIGUSR1);
    return !(is_named(addresses[0], "middle") && is_named(addresses[1], "outer") && is_named(getpid, "getpid"));
}
