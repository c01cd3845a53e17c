/** Java calls C, which calls Java. The C is in `native.c`. */
public class Native {
    static volatile long sink;

    static native void inC();

    static void calledBack() {
        for (int round = 0; round < 2000; round++) sink += round;
    }

    static void outer() { inC(); }

    public static void main(String[] arguments) {
        System.load(new java.io.File("libnative.so").getAbsolutePath());
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        while (System.nanoTime() < end) outer();
    }
}
