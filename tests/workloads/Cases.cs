// Each kind of .NET frame, for a moment. With the argument `nap`, it waits instead.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Linq.Expressions;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Text;
using System.Threading;
using System.Threading.Tasks;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

interface IPriced
{
    long Price(long x);
}

class Cart<TItem>
{
    [MethodImpl(NoInlining)]
    public void Total<TSum>(TSum sum) => Cases.Spin();

    public class Line
    {
        [MethodImpl(NoInlining)]
        public Line() => Cases.Spin();
    }
}

class Book : IPriced
{
    [MethodImpl(NoInlining | AggressiveOptimization)]
    public long Price(long x) => x * x / 7 % 1_000_003;
}

class Pen : IPriced
{
    [MethodImpl(NoInlining | AggressiveOptimization)]
    public long Price(long x) => x * x / 11 % 1_000_003;
}

static class PlugXYZZY
{
    public static void Run(Action work)
    {
        work();
        GC.KeepAlive(work);
    }
}

static class Cases
{
    static long sink;
    static object kept;

    [MethodImpl(NoInlining)]
    static void ForAMoment(Action work)
    {
        for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < 250;) work();
    }

    [MethodImpl(NoInlining)]
    public static void Spin() => ForAMoment([MethodImpl(NoInlining)] () => { for (int i = 0; i < 100_000; i++) sink += i; });

    static async Task RésuméAsync()
    {
        await Task.Yield();
        Spin();
    }

    static IEnumerable<int> Items()
    {
        Spin();
        yield return 1;
    }

    static void HasLocal()
    {
        [MethodImpl(NoInlining)]
        static void Local() => Spin();
        Local();
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static long Thinner(IPriced item, long x) => item.Price(x) + 1;

    // Neither this nor the prices have a frame pointer.
    [MethodImpl(NoInlining | AggressiveOptimization)]
    static long Thin(IPriced item, long x) => Thinner(item, x) + x;

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Prices(IPriced[] items)
    {
        for (int i = 0; i < 100_000; i++) sink += Thin(items[i & 1], i);
    }

    [MethodImpl(NoInlining)]
    static void LongLoop()
    {
        // The loop's offset in the method takes more than a byte.
        kept = $"{sink} {sink} {sink} {sink} {sink} {sink} {sink} {sink} {sink} {sink} {sink} {sink}";
        for (long i = 0; i < 200_000_000; i++) sink += i;
    }

    static void CallsLongLoop() => LongLoop();

    static void Sorts()
    {
        var words = Enumerable.Range(0, 20_000).Select(i => (i * 7919 % 20_000).ToString()).ToArray();
        ForAMoment(() => new List<string>(words).Sort(StringComparer.Ordinal));
    }

    static void Generates()
    {
        Expression<Func<int>> tree = () => Items().Count() + 1;
        tree.Compile()();
    }

    static void Reads()
    {
        using var zeros = File.OpenHandle("/dev/zero");
        var buffer = new byte[1 << 20];
        ForAMoment(() => RandomAccess.Read(zeros, buffer, 0));
    }

    static void Collects()
    {
        kept = Enumerable.Range(0, 200_000).Select(i => new object[1]).ToArray();
        ForAMoment(GC.Collect);
    }

    static void Catches()
    {
        try { throw new InvalidOperationException(); }
        catch (InvalidOperationException) { Spin(); }
    }

    [UnmanagedCallersOnly]
    static int Compares(IntPtr left, IntPtr right)
    {
        Spin();
        return 0;
    }

    [DllImport("libc")]
    static extern unsafe void qsort(int* items, nint count, nint bytes, delegate* unmanaged<IntPtr, IntPtr, int> compare);

    static unsafe void CallsBack()
    {
        var items = stackalloc int[8];
        qsort(items, 8, 4, &Compares);
    }

    // Each of two assemblies with the same instructions runs for a while, and is unloaded.
    static void LoadsInTurn()
    {
        foreach (var name in new[] { "Alpha", "Omega" })
        {
            Loads(name);
            for (int i = 0; i < 5; i++) { GC.Collect(); GC.WaitForPendingFinalizers(); }
        }
    }

    [MethodImpl(NoInlining)]
    static void Loads(string name)
    {
        var image = File.ReadAllBytes(Path.Combine(AppContext.BaseDirectory, "Cases.dll"));
        Encoding.ASCII.GetBytes(name).CopyTo(image, image.AsSpan().IndexOf(Encoding.ASCII.GetBytes("PlugXYZZY")) + 4);
        var context = new AssemblyLoadContext(name, isCollectible: true);
        var run = context.LoadFromStream(new MemoryStream(image)).GetType("Shop.Plug" + name).GetMethod("Run");
        for (int i = 0; i < 4; i++) run.Invoke(null, new object[] { (Action)Spin });
        context.Unload();
    }

    static void InThread() => Spin();

    [MethodImpl(NoInlining)]
    static void Deep(int left)
    {
        if (left == 0) Spin(); else Deep(left - 1);
        sink++;
    }

    static void TakesWork() => new BlockingCollection<int>().Take();

    static void Nap()
    {
        new Thread(TakesWork).Start();
        Task.Delay(1).Wait();
        Console.WriteLine("ready");
        while (true) Thread.Sleep(50);
    }

    static void Main(string[] arguments)
    {
        if (arguments.Length > 0) Nap();
        // The profiler finds the runtime meanwhile.
        Spin();
        Spin();
        Spin();
        new Cart<string>().Total(1);
        new Cart<int>.Line();
        RésuméAsync().Wait();
        HasLocal();
        IPriced[] items = { new Book(), new Pen() };
        ForAMoment(() => Prices(items));
        CallsLongLoop();
        Sorts();
        Generates();
        Reads();
        Collects();
        Catches();
        CallsBack();
        LoadsInTurn();
        var thread = new Thread(InThread);
        thread.Start();
        thread.Join();
        Deep(2000);
        // Names are read while it runs.
        Thread.Sleep(700);
    }
}
