/** Spends three quarters of its time under `heavy` and one under `light`, while another thread sleeps in `nap`. */
public class Split {
    static volatile long sink;

    static long spin(long value, int rounds) {
        for (int round = 0; round < rounds; round++) value = value * 6364136223846793005L + (value >>> 29);
        return value;
    }

    static long heavy(long value) { return spin(value, 30_000); }
    static long light(long value) { return spin(value, 10_000); }

    static void nap() {
        try {
            Thread.sleep(1_000_000);
        } catch (InterruptedException ignored) {
        }
    }

    public static void main(String[] arguments) {
        Thread sleeper = new Thread(Split::nap, "sleeper");
        sleeper.setDaemon(true);
        sleeper.start();
        System.out.println();
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        while (System.nanoTime() < end) sink = light(heavy(sink + 1));
    }
}
