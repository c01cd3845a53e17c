// Methods whose frame pointers alone would leave a caller out.
using System;
using System.Runtime.CompilerServices;

static class Frames {
    static long total;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Leaf(long number) => number * 3 + 1;

    // Neither sets a frame pointer.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static long Inner(long number) => Leaf(number) + 1;

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static long Outer(long number) => Inner(number) + 2;

    // It is called once, so it is optimised in mid-run.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Loop() {
        for (long step = 0; step < 100_000_000; step++) total += Outer(step);
    }

    // It sets no frame pointer, and never returns.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static void Throw() => throw new InvalidOperationException();

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static void Catch() {
        try {
            Throw();
        } catch (InvalidOperationException) {
            total++;
        }
    }

    // Neither of these two sets one, and the second never returns.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static long Check() {
        Refuse();
        return total;
    }

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static void Refuse() => throw new ArgumentException();

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static void Recover() {
        try {
            total += Check();
        } catch (ArgumentException) {
            total++;
        }
    }

    // The check of the index calls a precompiled method that only throws.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static long Index(long[] numbers) => numbers[5];

    // Its stack pointer moves.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static long Reserve(int count) {
        Span<long> numbers = stackalloc long[count];
        return Index(new long[1]) + numbers[1];
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Overrun(int count) {
        try {
            total += Reserve(count);
        } catch (IndexOutOfRangeException) {
            total++;
        }
    }

    interface IShape { long Sides(); }
    class Line : IShape { public long Sides() => 1; }
    class Triangle : IShape { public long Sides() => 3; }
    class Square : IShape { public long Sides() => 4; }

    // With several classes, the call goes through a stub that pushes a register and has no table.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static long Ask(IShape shape) => shape.Sides() + 1;

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static void AskAll(IShape[] shapes) {
        for (int round = 0; round < 30_000_000; round++) total += Ask(shapes[round % 3]);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Caller() {
        AskAll(new IShape[] { new Line(), new Triangle(), new Square() });
        Loop();
        for (int round = 0; round < 30_000; round++) Catch();
        for (int round = 0; round < 10_000; round++) Recover();
        for (int round = 0; round < 10_000; round++) Overrun(2 + round % 9);
    }

    static void Main() {
        Caller();
        Console.WriteLine("done");
    }
}
