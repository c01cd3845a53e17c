/* Brings the agent into each Node below a command, and leaves nothing in any environment.

   A variable that names the agent would be inherited by every process, saved in files, and met where the agent
   cannot be read, and Node does not start if a script that it is to load is out of reach. So this library is
   named in LD_PRELOAD for one exec at a time:

   1. Before main, it takes itself out of LD_PRELOAD.
   2. In Node, it adds --require to the one reading of NODE_OPTIONS from which Node takes its options.
   3. At an exec of Node or of a launcher (launchers.c), it names itself again, if the recording is still on and
      the library is within reach.

   Each worker obeys that --require again, and fails if the file goes away between finding and reading it. So the
   option names a descriptor of /dev/null, which is a script that cannot go away. When Node comes to read that, it
   is handed the agent's script instead, if that can still be opened. */
#define _GNU_SOURCE
/* With these, the headers would rename or define functions that this library replaces. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#include "launchers.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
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
/* The path that it names, and the end of that: /fd/N. */
static const char *required_path, *required_link;
/* How far this thread has come in loading that path. */
static __thread enum { UNSEEN, RESOLVED, FINISHED } script_state __attribute__((tls_model("initial-exec")));

static int open_beside_library(const char *name) {
    size_t folder_length = strrchr(library, '/') + 1 - library;
    char path[folder_length + strlen(name) + 1];
    strcpy(mempcpy(path, library, folder_length), name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* Keeps the folder from being removed for as long as this process lives, because a child may be in the middle
   of loading this library. A mapping holds the lock, so the program sees no descriptor for it. */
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

/* Makes the --require option. Its descriptor has a high number, so that the program's own files get the numbers
   that they would have had. Returns 0 if the path would not lead to it, as where there is no /proc. */
static int make_require_option(void) {
    enum { HIGH = 255 };
    int file = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    int high = fcntl(file, F_DUPFD_CLOEXEC, HIGH);
    if (high >= 0) close(file), file = high;
    snprintf(require_option, sizeof require_option, "--require=/proc/self/fd/%d", file);
    const char *path = strchr(require_option, '/');
    if (access(path, R_OK)) {
        close(file);
        require_option[0] = '\0';
        return 0;
    }
    required_link = strstr(path, "/fd/");
    required_path = path;
    return 1;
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
    if (!make_require_option()) return;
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
typedef int open_function(const char *, int, ...);
typedef ssize_t readlink_function(const char *, char *, size_t);
/* The functions that are replaced. The second of each pair searches PATH. */
static open_function *real_open;
static readlink_function *real_readlink;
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
    real_open = dlsym(RTLD_NEXT, "open");
    real_readlink = dlsym(RTLD_NEXT, "readlink");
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

/* An allocator may call readlink and open as it starts, when dlsym cannot be used yet. Until the real functions
   have been found, their *at forms stand in.

   Node resolves one link at a time, so it asks for /proc/PID/fd/N. */
EXPORT ssize_t readlink(const char *path, char *target, size_t room) {
    ssize_t length = real_readlink ? real_readlink(path, target, room) : readlinkat(AT_FDCWD, path, target, room);
    if (required_path && length > 0 && !strncmp(path, "/proc/", strlen("/proc/"))) {
        const char *link = strchr(path + strlen("/proc/"), '/');
        if (link && !strcmp(link, required_link) && script_state == UNSEEN) script_state = RESOLVED;
    }
    return length;
}

EXPORT ssize_t __readlink_chk(const char *path, char *target, size_t room, size_t size) {
    if (room > size) abort();
    return readlink(path, target, room);
}

/* Whether Node is opening the script of the --require option. With --preserve-symlinks it uses the path as given. */
static int is_required_script(const char *path) {
    /* The program may resolve its descriptors and open /dev/null for its own reasons. But Node requires the script
       once in a thread, before any of the program's, and opens nothing but package.json between the two steps. */
    const char *name = strrchr(path, '/');
    int is_script = !strcmp(path, required_path) || (script_state == RESOLVED && !strcmp(path, "/dev/null"));
    if (script_state == FINISHED) return 0;
    if (is_script || (script_state == RESOLVED && (!name || strcmp(name, "/package.json")))) script_state = FINISHED;
    return is_script;
}

EXPORT int open(const char *path, int flags, ...) {
    mode_t mode = 0;
    if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list rest;
        va_start(rest, flags);
        mode = va_arg(rest, mode_t);
        va_end(rest);
    }
    int file = real_open ? real_open(path, flags, mode) : openat(AT_FDCWD, path, flags, mode);
    if (file < 0 || !required_path || !is_required_script(path) || (flags & O_ACCMODE) != O_RDONLY) return file;
    int error = errno;
    int script = is_recording() ? open_beside_library("agent.js") : -1;
    if (script >= 0) dup3(script, file, flags & O_CLOEXEC), close(script);
    errno = error;
    return file;
}

#ifdef __GLIBC__
EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));
#endif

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
