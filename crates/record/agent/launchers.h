/* Whether running `file` starts Node, or a shell or the like that may go on to start it, so that the library of
   preload.c is to be loaded there. With `searches_path` the file is looked for as execvp does. With `everywhere`
   any program counts that can load the library. It uses only the stack, so a child of vfork may call it. */
int calor_may_lead_to_node(const char *file, int searches_path, int everywhere);
