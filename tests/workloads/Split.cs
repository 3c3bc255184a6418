// Known answer: Main -> Outer -> {Heavy 75%, Light 25%}. Run: dotnet Split.dll SECONDS
using System;
using System.Runtime.CompilerServices;

static class Split
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Heavy(long x, int left)
    {
        while (left-- > 0) x = (x * 31 + 7) & 0xFFFFF;
        return x;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Light(long x, int left)
    {
        while (left-- > 0) x = (x * 31 + 7) & 0xFFFFF;
        return x;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Outer(long x, int turns) => Light(Heavy(x, 3 * turns), turns) + 1;

    // Its loop is replaced on the stack by an optimised one.
    static void Main(string[] arguments)
    {
        var stop = DateTime.UtcNow.AddSeconds(double.Parse(arguments[0]));
        // Rounds of one length could keep step with the sampler.
        for (long x = 1; DateTime.UtcNow < stop;) x = Outer(x, Random.Shared.Next(2_000, 18_000));
    }
}
