/* as_nobody COMMAND [ARG]...: runs it as an ordinary user, where there is no `su`. */
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 2 || setgid(65534) || setuid(65534)) return 126;
    execvp(argv[1], argv + 1);
    return 127;
}
