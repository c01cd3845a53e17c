import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.LongUnaryOperator;

/** Loads, runs and unloads numbered copies of one class. They are of one size, so each takes an earlier one's addresses. */
public class Unloading {
    public static class Plugin0000 implements LongUnaryOperator {
        public long applyAsLong(long steps) { return work0000(steps); }

        static long work0000(long steps) {
            long value = 1;
            while (steps-- > 0) value = value * 31 + (value >>> 7);
            return value;
        }
    }

    static class Loader extends ClassLoader {
        Class<?> define(byte[] bytes) { return defineClass(null, bytes, 0, bytes.length); }
    }

    static long total;

    /** A copy is called through the method that its number leaves when divided by three. */
    static void through0(LongUnaryOperator plugin, long steps) { total += plugin.applyAsLong(steps); }
    static void through1(LongUnaryOperator plugin, long steps) { total += plugin.applyAsLong(steps); }
    static void through2(LongUnaryOperator plugin, long steps) { total += plugin.applyAsLong(steps); }

    static void run(String template, int number, long steps) throws Exception {
        byte[] bytes = template.replace("0000", String.format("%04d", number)).getBytes(StandardCharsets.ISO_8859_1);
        LongUnaryOperator plugin = (LongUnaryOperator) new Loader().define(bytes).getConstructor().newInstance();
        if (number % 3 == 0) through0(plugin, steps);
        else if (number % 3 == 1) through1(plugin, steps);
        else through2(plugin, steps);
    }

    public static void main(String[] arguments) throws Exception {
        String template = Files.readString(Path.of("Unloading$Plugin0000.class"), StandardCharsets.ISO_8859_1);
        for (int number = 1; number <= 60; number++) {
            run(template, number, number % 5 == 0 ? 3_000_000 : 100_000);
            System.gc();
        }
    }
}
