import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** Keeps 64 MiB on the heap and 64 MiB off it, drops as much again, and then works and sleeps for 2 s each. */
public class Keep {
    static final int BYTES = 64 << 20;
    static final int PIECE = 16 << 10;
    static final List<Object> KEPT = new ArrayList<>();
    static volatile Object dropped;
    static volatile long sink;

    static void keep() {
        for (int i = 0; i < BYTES / PIECE; i++) KEPT.add(new byte[PIECE]);
    }

    static void keepDirect() {
        for (int i = 0; i < BYTES / PIECE; i++) KEPT.add(ByteBuffer.allocateDirect(PIECE));
    }

    static void drop() {
        for (int i = 0; i < BYTES / PIECE; i++) dropped = new byte[PIECE];
    }

    static void burn() {
        var threads = java.lang.management.ManagementFactory.getThreadMXBean();
        long end = threads.getCurrentThreadCpuTime() + 2_000_000_000L;
        while (threads.getCurrentThreadCpuTime() < end) {
            long x = sink;
            for (int i = 0; i < 3_000_000; i++) x = x * 6364136223846793005L + (x >>> 29);
            sink = x;
        }
    }

    static void doze() throws InterruptedException {
        Thread.sleep(2000);
    }

    public static void main(String[] arguments) throws InterruptedException {
        keep();
        keepDirect();
        drop();
        System.gc();
        burn();
        doze();
    }
}
