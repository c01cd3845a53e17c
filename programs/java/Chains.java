/** Chains of calls that take turns within a microsecond. Each method is called only by the one before it in its chain. */
public class Chains {
    interface Link {
        long run(long value);
    }

    /** Three classes, so that the call goes through a table. */
    static final class A implements Link {
        public long run(long value) { return a1(value); }
    }

    static final class B implements Link {
        public long run(long value) { return b1(value); }
    }

    static final class C implements Link {
        public long run(long value) { return c1(value); }
    }

    static final long[] from = new long[64], to = new long[64];
    static Object kept;

    static long a1(long value) { return a2(value + 1) * 3; }
    static long a2(long value) { return a3(value ^ 5) + 1; }
    static long a3(long value) { return value * 31 + (value >>> 7); }

    static long b1(long value) { return b2(value + 2, 1, 2, 3, 4, 5, 6, 7, 8) * 5; }
    static long b2(long value, int p, int q, int r, int s, int t, int u, int v, int w) { return b3(value + p + w) + 1; }
    static long b3(long value) {
        System.arraycopy(from, 0, to, 0, 32 + (int) (value & 31));
        return value + to[3];
    }

    static long c1(long value) { return c2(value + 3) * 7; }
    static synchronized long c2(long value) { return c3(value) + 1; }
    static long c3(long value) {
        kept = new long[2];
        return value + (long) Math.sin(value & 7);
    }

    public static void main(String[] arguments) {
        Link[] links = { new A(), new B(), new C() };
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9), value = 0;
        while (System.nanoTime() < end) {
            for (int turn = 0; turn < 300; turn++) value = links[turn % 3].run(value);
        }
        from[0] = value;
    }
}
