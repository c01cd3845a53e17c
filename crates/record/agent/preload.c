/* Brings the agent into each Node below a command, and leaves nothing in any environment.

   A variable that names the agent would be inherited by every process, saved in files, and met where the agent
   cannot be read, and Node does not start if a script that it is to load is out of reach. So this library is
   named in LD_PRELOAD for one exec at a time:

   1. Before main, it takes itself out of LD_PRELOAD.
   2. In Node, it adds --require to the one reading of NODE_OPTIONS from which Node takes its options.
   3. At an exec of Node or of a launcher (launchers.c), it names itself again, if the recording is still on and
      the library is within reach.

   Each worker obeys that --require again, and fails if the file has gone. So the option names a descriptor, which
   is turned to /dev/null before a thread starts that could not use the agent. */
#define _GNU_SOURCE
#include "launchers.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define PRELOAD "LD_PRELOAD="

/* These are null in any program but Node 16 or later. Older versions of V8 tell of code in another layout. */
__attribute__((weak)) int node_start(int, char **) __asm__("_ZN4node5StartEiPPc");
__attribute__((weak)) void *current_isolate(void) __asm__("_ZN2v87Isolate13TryGetCurrentEv");

/* This library's path, and the file that it was. The path is empty if the library is to do nothing. */
static char library[PATH_MAX];
static struct stat library_file;
static int is_everywhere;
/* What the first reading of NODE_OPTIONS gives. */
static char *node_options;
/* The option that was added to it, or an empty string. */
static char require_option[48];
/* The descriptor that it names, for as long as it is the agent's script. */
static atomic_int script = -1;

static int open_beside_library(const char *name) {
    size_t folder_length = strrchr(library, '/') + 1 - library;
    char path[folder_length + strlen(name) + 1];
    strcpy(mempcpy(path, library, folder_length), name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* Keeps the folder from being removed for as long as this process lives, because a worker may be in the middle
   of loading the agent. A mapping holds the lock, so the program sees no descriptor for it. */
static int hold_folder(void) {
    int lock = open_beside_library("calor.lock");
    if (lock < 0) return 0;
    struct stat found;
    int is_held = !flock(lock, LOCK_SH | LOCK_NB) && !fstat(lock, &found) && found.st_nlink > 0 &&
                  mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, lock, 0) != MAP_FAILED;
    close(lock);
    return is_held;
}

/* The recorder holds a lock on the folder of logs for as long as it runs. */
static int is_recording(void) {
    int logs = open_beside_library("logs");
    if (logs < 0) return 0;
    int is_locked = flock(logs, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
    close(logs);
    return is_locked;
}

/* The loader goes by the last entry of that name. */
static char *const *preload_entry(char *const *environment) {
    char *const *last = NULL;
    for (; environment && *environment; environment++)
        if (!strncmp(*environment, PRELOAD, strlen(PRELOAD))) last = environment;
    return last;
}

/* Takes the last library out of LD_PRELOAD, which is this one, and keeps its path. The bytes are wiped as well,
   since /proc/PID/environ shows them. */
static int leave_environment(void) {
    char **entry = (char **)preload_entry(environ);
    if (!entry) return 0;
    char *colon = strrchr(*entry, ':');
    char *path = colon ? colon + 1 : *entry + strlen(PRELOAD);
    Dl_info own;
    if (!dladdr(library, &own) || strcmp(path, own.dli_fname) || strlen(path) >= sizeof library) return 0;
    strcpy(library, path);
    if (colon) {
        memset(colon, 0, strlen(colon));
        return 1;
    }
    memset(*entry, 0, strlen(*entry));
    for (; *entry; entry++) entry[0] = entry[1];
    return 1;
}

/* Node takes NODE_OPTIONS from such a file only if the environment has none. */
static int may_set_node_options(const char *path) {
    struct stat found;
    if (!path || stat(path, &found)) return 0;
    FILE *file = S_ISREG(found.st_mode) ? fopen(path, "re") : NULL;
    if (!file) return 1;
    char *line = NULL;
    size_t room = 0;
    int has_it = 0;
    while (!has_it && getline(&line, &room, file) >= 0) has_it = strstr(line, "NODE_OPTIONS") != NULL;
    free(line);
    fclose(file);
    return has_it;
}

/* Under these options Node may refuse to load the agent, and then does not start: the permission model, a
   policy, a file of further options, and a snapshot. */
static int restricts_loading(const char *options) {
    static const char *const PARTS[] = {
        "permission",     "policy",         "config-file",   "config_file",
        "build-snapshot", "build_snapshot", "snapshot-blob", "snapshot_blob",
    };
    for (const char *option = options; (option = strstr(option, "--")); option += 2) {
        size_t length = strcspn(option, " =");
        for (size_t index = 0; index < sizeof PARTS / sizeof *PARTS; index++)
            if (memmem(option, length, PARTS[index], strlen(PARTS[index]))) return 1;
    }
    return 0;
}

/* Whether the script in the folder is the file that `descriptor` has open, and can be read. */
static int is_script_in_place(int descriptor) {
    int file = open_beside_library("agent.js");
    if (file < 0) return 0;
    struct stat there, held;
    int is_same = !fstat(file, &there) && !fstat(descriptor, &held) && there.st_dev == held.st_dev &&
                  there.st_ino == held.st_ino;
    close(file);
    return is_same;
}

/* Opens the script under a high number, so that the program's own files get the numbers that they would have had.
   Returns 0 if `path` would not lead to it, as where there is no /proc. */
static int open_script(char *path, size_t room) {
    enum { HIGH = 255 };
    int file = open_beside_library("agent.js");
    if (file < 0) return 0;
    int high = fcntl(file, F_DUPFD_CLOEXEC, HIGH);
    if (high >= 0) close(file), file = high;
    snprintf(path, room, "/proc/self/fd/%d", file);
    if (access(path, R_OK)) {
        close(file);
        return 0;
    }
    script = file;
    return 1;
}

/* Gives later workers an empty script if the agent is of no more use, or has been deleted. */
static void retire_unusable_script(void) {
    int descriptor = script;
    if (descriptor < 0 || (is_recording() && is_script_in_place(descriptor))) return;
    int empty = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (empty < 0) return;
    dup3(empty, descriptor, O_CLOEXEC);
    close(empty);
    script = -1;
}

static void prepare_node_options(char **arguments) {
    const char *own = getenv("NODE_OPTIONS");
    if (own && restricts_loading(own)) return;
    for (char **argument = arguments; *argument; argument++) {
        if (strncmp(*argument, "--", 2)) continue;
        if (restricts_loading(*argument)) return;
        int is_env_file = !strncmp(*argument, "--env-file", 10) || !strncmp(*argument, "--env_file", 10);
        const char *equals = strchr(*argument, '=');
        if (is_env_file && may_set_node_options(equals ? equals + 1 : argument[1])) return;
    }
    char path[32];
    if (!open_script(path, sizeof path)) return;
    snprintf(require_option, sizeof require_option, "--require=%s", path);
    if (asprintf(&node_options, "%s %s", require_option, own ? own : "") < 0) node_options = NULL;
}

EXPORT char *getenv(const char *name) {
    if (node_options && !strcmp(name, "NODE_OPTIONS")) {
        char *options = node_options;
        node_options = NULL;
        /* With an isolate it would be a script that asks. */
        if (!current_isolate()) return options;
    }
    size_t length = strlen(name);
    for (char **entry = environ; length && entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

/* AddressSanitizer would otherwise refuse to start behind a preloaded library. */
EXPORT const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}

typedef int exec_function(const char *, char *const[], char *const[]);
typedef int spawn_function(pid_t *, const char *, const posix_spawn_file_actions_t *, const posix_spawnattr_t *,
                           char *const[], char *const[]);
typedef int thread_function(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
/* The functions that are replaced. The second of each pair searches PATH. */
static thread_function *real_pthread_create;
static exec_function *real_exec[2];
static spawn_function *real_spawn[2];

static spawn_function *find_spawn(const char *name) {
#ifdef __GLIBC__
    /* Before glibc 2.36, dlsym gives an obsolete version where there is one. */
    spawn_function *current = dlvsym(RTLD_NEXT, name, "GLIBC_2.15");
    if (current) return current;
    dlerror();
#endif
    return dlsym(RTLD_NEXT, name);
}

/* The constructor of another library may start a program before this one's has run. */
static void find_real_functions(void) {
    if (real_exec[0]) return;
    real_pthread_create = dlsym(RTLD_NEXT, "pthread_create");
    real_spawn[0] = find_spawn("posix_spawn");
    real_spawn[1] = find_spawn("posix_spawnp");
    real_exec[1] = dlsym(RTLD_NEXT, "execvpe");
    real_exec[0] = dlsym(RTLD_NEXT, "execve");
}

__attribute__((constructor)) static void start(int count, char **arguments) {
    (void)count;
    int error = errno;
    find_real_functions();
    if (leave_environment() && hold_folder() && !stat(library, &library_file)) {
        int marker = open_beside_library("everywhere");
        is_everywhere = marker >= 0;
        if (is_everywhere) close(marker);
        if (node_start && current_isolate) prepare_node_options(arguments);
    } else {
        library[0] = '\0';
    }
    errno = error;
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
    int error = errno;
    find_real_functions();
    retire_unusable_script();
    errno = error;
    return real_pthread_create(thread, attributes, routine, argument);
}

/* One call of an exec or spawn function, but for its environment. */
struct launch {
    const char *file;
    int searches_path;
    char *const *arguments;
    int is_spawn;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static int call_real(const struct launch *launch, char *const environment[]) {
    if (!launch->is_spawn) return real_exec[launch->searches_path](launch->file, launch->arguments, environment);
    return real_spawn[launch->searches_path](launch->pid, launch->file, launch->actions, launch->attributes,
                                             launch->arguments, environment);
}

static int is_wanted_in(const struct launch *launch) {
    struct stat found;
    return library[0] && calor_may_lead_to_node(launch->file, launch->searches_path, is_everywhere) &&
           !stat(library, &found) && found.st_dev == library_file.st_dev && found.st_ino == library_file.st_ino &&
           found.st_uid == library_file.st_uid && !access(library, R_OK | X_OK) && is_recording();
}

/* It may run in a child of vfork, so the new environment is on the stack, and a huge one is left alone. */
static int run_with_library(const struct launch *launch, char *const environment[]) {
    enum { MAX_VARIABLES = 2048 };
    int error = errno;
    find_real_functions();
    size_t count = 0;
    while (environment && environment[count]) count++;
    char *const *old = preload_entry(environment);
    int is_wanted = count <= MAX_VARIABLES && (!old || strlen(*old) < PATH_MAX) && is_wanted_in(launch);
    errno = error;
    if (!is_wanted) return call_real(launch, environment);

    char entry[(old ? strlen(*old) + 1 : strlen(PRELOAD)) + strlen(library) + 1];
    strcpy(old ? stpcpy(stpcpy(entry, *old), ":") : stpcpy(entry, PRELOAD), library);
    char *variables[count + 2];
    for (size_t index = 0; index < count; index++) variables[index] = environment[index];
    variables[count] = variables[count + 1] = NULL;
    variables[old ? (size_t)(old - environment) : count] = entry;
    int result = call_real(launch, variables);
    int is_too_big = (launch->is_spawn ? result : errno) == E2BIG;
    return is_too_big ? call_real(launch, environment) : result;
}

/* Newer versions of `node --test` pass all their options on as arguments, also the one that names a descriptor of
   this process. It is left out, and the child gets the agent like any other. */
static int run(const struct launch *launch, char *const environment[]) {
    size_t count = 0;
    int has_option = 0;
    for (; require_option[0] && launch->arguments && launch->arguments[count]; count++)
        has_option |= !strcmp(launch->arguments[count], require_option);
    if (!has_option) return run_with_library(launch, environment);

    char *arguments[count], **next = arguments;
    for (size_t index = 0; index < count; index++)
        if (strcmp(launch->arguments[index], require_option)) *next++ = launch->arguments[index];
    *next = NULL;
    struct launch without_option = *launch;
    without_option.arguments = arguments;
    return run_with_library(&without_option, environment);
}

EXPORT int execve(const char *file, char *const arguments[], char *const environment[]) {
    return run(&(struct launch){.file = file, .arguments = arguments}, environment);
}

EXPORT int execv(const char *file, char *const arguments[]) {
    return run(&(struct launch){.file = file, .arguments = arguments}, environ);
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[]) {
    return run(&(struct launch){.file = file, .searches_path = 1, .arguments = arguments}, environment);
}

EXPORT int execvp(const char *file, char *const arguments[]) {
    return run(&(struct launch){.file = file, .searches_path = 1, .arguments = arguments}, environ);
}

EXPORT int posix_spawn(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {
    return run(&(struct launch){file, 0, arguments, 1, pid, actions, attributes}, environment);
}

EXPORT int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {
    return run(&(struct launch){file, 1, arguments, 1, pid, actions, attributes}, environment);
}
