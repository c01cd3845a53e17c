// Spends three parts of its time in one method and one part in another, for as many milliseconds as its argument says.
using System;
using System.Runtime.CompilerServices;

namespace Example;

static class Split
{
    static ulong sum;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Three()
    {
        for (int step = 0; step < 30000; step++) sum = sum * 31 + 1;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void One()
    {
        for (int step = 0; step < 10000; step++) sum = sum * 31 + 1;
    }

    static void Main(string[] arguments)
    {
        long end = Environment.TickCount64 + int.Parse(arguments[0]);
        while (Environment.TickCount64 < end)
        {
            Three();
            One();
        }
        Console.WriteLine("done");
    }
}
