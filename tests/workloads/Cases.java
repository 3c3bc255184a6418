import java.util.zip.Deflater;

/** Each way of running Java code, one after another. */
public class Cases {
    static volatile long sink = 1;

    static long mix(long x) {
        for (long i = 0; i < 200; i++) x = (x ^ x >>> 7) * 0x9e3779b9L;
        return x;
    }

    static long small(long x) {
        return mix(x) + 1;
    }

    public static void spin(long millis) {
        long end = System.nanoTime() + millis * 1_000_000;
        while (System.nanoTime() < end) batch();
    }

    static void batch() {
        for (int i = 0; i < 20; i++) sink = small(sink);
    }

    static void compiled() {
        spin(500);
    }

    static void throughJni(long millis) {
        byte[] input = new byte[1 << 16], output = new byte[1 << 17];
        new java.util.Random(1).nextBytes(input);
        for (long end = System.nanoTime() + millis * 1_000_000; System.nanoTime() < end; ) {
            Deflater deflater = new Deflater();
            deflater.setInput(input);
            deflater.finish();
            deflater.deflate(output);
            deflater.end();
        }
    }

    static void inNativeCode() {
        throughJni(400);
    }

    /** Its initialiser is called from the JVM's own code. */
    static class Late {
        static { spin(400); }

        static void touch() {}
    }

    public static class MadeFirst implements Runnable {
        public void run() { spin(600); }
    }

    public static class MadeOther implements Runnable {
        public void run() { spin(600); }
    }

    /** The class is unloaded afterwards, and the next mostly gets its memory. */
    static void replaced(String name) throws Exception {
        byte[] bytes = Cases.class.getResourceAsStream(name + ".class").readAllBytes();
        var loader = new ClassLoader(Cases.class.getClassLoader()) {
            Class<?> define() { return defineClass(name, bytes, 0, bytes.length); }
        };
        ((Runnable) loader.define().getConstructor().newInstance()).run();
    }

    static void first() throws Exception { replaced("Cases$MadeFirst"); }

    static void other() throws Exception { replaced("Cases$MadeOther"); }

    public static void main(String[] args) throws Exception {
        // Until the profiler has the tables of all that the cases run.
        throughJni(500);
        spin(1500);
        compiled();
        inNativeCode();
        Late.touch();
        first();
        for (int i = 0; i < 3; i++) System.gc();
        other();
        Thread.sleep(400);
    }
}
