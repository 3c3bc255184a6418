import java.util.concurrent.locks.LockSupport;

/** Has one known hot method for each event, and a lesser one that a profile must rank below it. */
public class Hot {
    static final Object BUSY = new Object();
    static final Object QUIET = new Object();
    static volatile long sink;
    static volatile byte[] kept;

    static long burn(long x) {
        for (int i = 0; i < 3_000_000; i++) x = x * 6364136223846793005L + (x >>> 29);
        return x;
    }

    static long smoulder(long x) {
        for (int i = 0; i < 500_000; i++) x = x * 6364136223846793005L + (x >>> 29);
        return x;
    }

    static void allocateMuch() {
        for (int i = 0; i < 64; i++) kept = new byte[8192];
    }

    static void allocateLittle() {
        for (int i = 0; i < 8; i++) kept = new byte[8192];
    }

    static void contendLong() {
        synchronized (BUSY) {
            sink++;
        }
    }

    static void contendBriefly() {
        synchronized (QUIET) {
            sink++;
        }
    }

    static void hold(Object lock, int millis) {
        synchronized (lock) {
            pause(millis);
        }
    }

    static void doze() {
        pause(1000);
    }

    static void pause(int millis) {
        LockSupport.parkNanos(millis * 1_000_000L);
    }

    static void repeat(int pauseMillis, Runnable step) {
        new Thread(() -> {
            while (true) {
                step.run();
                pause(pauseMillis);
            }
        }).start();
    }

    public static void main(String[] arguments) {
        // Compiled code is what a profile of a real service sees.
        for (int i = 0; i < 20; i++) sink += burn(i) + smoulder(i);
        repeat(10, () -> sink += burn(sink) + smoulder(sink));
        repeat(10, () -> {
            allocateMuch();
            allocateLittle();
        });
        repeat(10, () -> hold(BUSY, 80));
        repeat(50, () -> hold(QUIET, 5));
        repeat(5, Hot::contendLong);
        repeat(5, Hot::contendBriefly);
        for (int i = 0; i < 8; i++) repeat(0, Hot::doze);
        System.out.println("ready");
    }
}
