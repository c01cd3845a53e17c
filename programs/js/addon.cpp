// An N-API addon. It declares the little that it uses, so that it builds without Node's headers.
#include "../spin.h"
#include <fcntl.h>
#include <unistd.h>

using callback = void *(*)(void *env, void *call);
extern "C" int napi_create_function(void *env, const char *name, size_t length, callback, void *data, void **function);
extern "C" int napi_set_named_property(void *env, void *object, const char *name, void *value);

namespace addon {
KEEP void crunch() { count_down(3000000); }

KEEP void draw() {
    static thread_local char bytes[1 << 16];
    static int source = open("/dev/urandom", O_RDONLY);
    if (read(source, bytes, sizeof bytes) < 0) abort();
}

KEEP void *work(void *, void *) {
    crunch();
    draw();
    return nullptr;
}
}

extern "C" void *napi_register_module_v1(void *env, void *exports) {
    void *function;
    napi_create_function(env, "work", 4, addon::work, nullptr, &function);
    napi_set_named_property(env, exports, "work", function);
    return exports;
}
