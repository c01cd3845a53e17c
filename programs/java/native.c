// The native method of Native.java.
#include <jni.h>

static volatile long sink;

__attribute__((noinline)) void spin_in_c(void) {
  for (int round = 0; round < 20000; round++) sink += round;
}

JNIEXPORT void JNICALL Java_Native_inC(JNIEnv *env, jclass class) {
  spin_in_c();
  (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "calledBack", "()V"));
  sink++;
}
