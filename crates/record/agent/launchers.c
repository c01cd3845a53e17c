/* Tells the programs through which Calor follows a command on its way to Node. It is linked into Calor, which
   asks about the command itself, and into the library of preload.c, which asks about each later exec. */
#define _GNU_SOURCE
#include "launchers.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

/* Their job is to start other programs. Whatever else the user runs never has the library in it. */
static const char *const LAUNCHERS[] = {
    "sh",     "bash", "dash",    "ash",  "ksh",    "zsh",     "fish",  "env",   "make",  "gmake", "xargs",
    "nice",   "chrt", "timeout", "time", "ionice", "taskset", "nohup", "flock", "setsid", "stdbuf", "numactl",
    "nodejs", "npm",  "npx",     "pnpm", "yarn",
};
/* The kernel follows a script's interpreter to this depth. */
enum { MAX_INTERPRETERS = 4 };

static int has_launcher_name(const char *path) {
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    if (!strncmp(name, "node", 4) && name[4 + strspn(name + 4, "-.0123456789")] == '\0') return 1;
    for (size_t index = 0; index < sizeof LAUNCHERS / sizeof *LAUNCHERS; index++)
        if (!strcmp(name, LAUNCHERS[index])) return 1;
    return 0;
}

/* The dynamic loader of this process. It is noted at the start, since a later chroot could change what the
   path leads to. */
static struct stat own_loader;

__attribute__((constructor(101))) static void note_own_loader(void) {
    const ElfW(Phdr) *headers = (const ElfW(Phdr) *)getauxval(AT_PHDR);
    ElfW(Addr) bias = 0;
    for (size_t index = 0; index < getauxval(AT_PHNUM); index++) {
        /* The ELF specification puts PT_PHDR before PT_INTERP. */
        if (headers[index].p_type == PT_PHDR) bias = (ElfW(Addr))headers - headers[index].p_vaddr;
        if (headers[index].p_type == PT_INTERP) stat((const char *)(bias + headers[index].p_vaddr), &own_loader);
    }
}

/* A static program would never take the variable out of its environment, and one with another C library could
   fail to load the library. */
static int has_own_loader(int file) {
    ElfW(Ehdr) elf;
    if (pread(file, &elf, sizeof elf, 0) != sizeof elf || memcmp(elf.e_ident, ELFMAG, SELFMAG)) return 0;
    if (elf.e_ident[EI_CLASS] != ELFCLASS64) return 0;
    for (size_t index = 0; index < elf.e_phnum; index++) {
        ElfW(Phdr) header;
        if (pread(file, &header, sizeof header, elf.e_phoff + index * sizeof header) != sizeof header) return 0;
        if (header.p_type != PT_INTERP) continue;
        char path[256] = "";
        struct stat loader;
        if (pread(file, path, sizeof path - 1, header.p_offset) <= 0 || stat(path, &loader)) return 0;
        return loader.st_dev == own_loader.st_dev && loader.st_ino == own_loader.st_ino;
    }
    return 0;
}

static int is_followed(const char *path, int everywhere, int depth) {
    struct stat found;
    if (depth > MAX_INTERPRETERS || stat(path, &found)) return 0;
    if (!S_ISREG(found.st_mode) || found.st_mode & (S_ISUID | S_ISGID)) return 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    char line[256] = "";
    int is_script = read(file, line, sizeof line - 1) > 2 && !strncmp(line, "#!", 2);
    int is_launcher = !is_script && (everywhere || has_launcher_name(path)) && has_own_loader(file);
    close(file);
    if (!is_script) return is_launcher;
    char *interpreter = line + 2 + strspn(line + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    return is_followed(interpreter, everywhere, depth + 1);
}

int calor_may_lead_to_node(const char *file, int searches_path, int everywhere) {
    if (!searches_path || strchr(file, '/')) return is_followed(file, everywhere, 0);
    const char *folder = getenv("PATH");
    if (!folder) folder = "/bin:/usr/bin";
    for (;;) {
        size_t length = strcspn(folder, ":");
        if (length + strlen(file) + 2 > PATH_MAX) return 0;
        char path[length + strlen(file) + 2];
        char *name = mempcpy(path, folder, length);
        /* An empty entry is the working folder. */
        if (length) *name++ = '/';
        strcpy(name, file);
        struct stat found;
        if (!stat(path, &found) && S_ISREG(found.st_mode) && !access(path, X_OK))
            return is_followed(path, everywhere, 0);
        if (!folder[length]) return 0;
        folder += length + 1;
    }
}
