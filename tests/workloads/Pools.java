// Known answer: two pools of three threads run the same task, pool-1 for 75% of the time and pool-2
// for 25%. Build: javac Pools.java    Run: java Pools
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

public class Pools {
    static volatile long sink = 1;

    static void work() {
        long x = sink;
        for (int i = 0; i < 3_000_000; i++) x = (x ^ x >>> 7) * 0x9e3779b9L;
        sink = x;
    }

    public static void main(String[] args) throws Exception {
        ExecutorService first = Executors.newFixedThreadPool(3);
        ExecutorService second = Executors.newFixedThreadPool(3);
        for (long task = 0; ; task++) (task % 4 == 0 ? second : first).submit(Pools::work).get();
    }
}
