public class Fib {
    static long fib(int n) {
        return n < 2 ? n : fib(n - 1) + fib(n - 2);
    }

    public static void main(String[] arguments) {
        long sum = 0;
        for (int round = 0; round < 300; round++) sum += fib(30);
        System.out.println(sum);
    }
}
