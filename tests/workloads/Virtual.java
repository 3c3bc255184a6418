// Virtual threads that block deep in a call, and work when they wake. With an argument they only yield.
public class Virtual {
    static volatile long sink;
    static final long END = System.currentTimeMillis() + 3000;

    static void crunch() { for (int i = 0; i < 20000; i++) sink += i; }

    static void load(int depth) {
        if (depth > 0) { load(depth - 1); sink++; return; }
        for (int i = 0; i < 20; i++) { Thread.yield(); crunch(); }
    }

    static void yielding() { while (System.currentTimeMillis() < END) Thread.yield(); }

    static void handle() { while (System.currentTimeMillis() < END) load(20); }

    public static void main(String[] args) throws Exception {
        // By reflection, so that this compiles for JDK 11 as the other workloads do.
        var start = Thread.class.getMethod("startVirtualThread", Runnable.class);
        Runnable work = args.length > 0 ? Virtual::yielding : Virtual::handle;
        Object[] threads = {start.invoke(null, work), start.invoke(null, work)};
        for (Object thread : threads) ((Thread) thread).join();
    }
}
