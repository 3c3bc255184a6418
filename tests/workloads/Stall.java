import java.io.IOException;
import java.io.RandomAccessFile;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.DoubleAdder;

/** As stall.c: {@code Stall FAULT SECONDS FILE}. */
public class Stall {
    interface Work {
        void run() throws Exception;
    }

    static final Object LEDGER = new Object();
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static final DoubleAdder WAITED = new DoubleAdder();
    static final byte[] PAGE = new byte[1 << 24];
    static volatile long turns;
    static long deadline;

    static void await_work() throws InterruptedException {
        new LinkedBlockingQueue<>().poll(100, TimeUnit.MILLISECONDS);
    }

    static void take_lock() {
        synchronized (LEDGER) {
            turns++;
        }
    }

    static void call_backend(Socket socket) throws IOException {
        socket.getInputStream().read();
    }

    static void save(RandomAccessFile journal) throws IOException {
        journal.seek(0);
        journal.write(PAGE);
        journal.getFD().sync();
    }

    static void crunch() {
        for (int turn = 0; turn < 30_000_000; turn++) turns++;
    }

    static Thread start(Work work) {
        Thread thread = new Thread(() -> {
            try {
                work.run();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        });
        thread.start();
        return thread;
    }

    static Thread client(Work planted, boolean pauses) {
        return start(() -> {
            while (System.nanoTime() < deadline) {
                long began = System.nanoTime() - THREADS.getCurrentThreadCpuTime();
                planted.run();
                WAITED.add((System.nanoTime() - THREADS.getCurrentThreadCpuTime() - began) / 1e9);
                if (pauses) await_work();
            }
        });
    }

    static void hold(long millis) throws InterruptedException {
        synchronized (LEDGER) {
            if (millis > 0) Thread.sleep(millis);
            else for (start(Stall::take_lock), start(Stall::take_lock); ; ) await_work();
        }
    }

    public static void main(String[] arguments) throws Exception {
        String fault = arguments[0];
        var pool = Executors.newScheduledThreadPool(20);
        for (int n = 0; n < 20; n++) pool.scheduleAtFixedRate(() -> {}, n, 1000, TimeUnit.MILLISECONDS);
        if (fault.equals("deadlock")) start(() -> hold(0));
        System.out.println("ready");
        while (!Files.exists(Path.of(arguments[2]))) await_work();
        deadline = System.nanoTime() + Long.parseLong(arguments[1]) * 1_000_000_000;
        List<Thread> clients = new ArrayList<>();
        if (fault.equals("lock")) {
            start(() -> {
                for (; System.nanoTime() < deadline; await_work()) hold(400);
            });
            for (int n = 0; n < 3; n++) clients.add(client(Stall::take_lock, true));
        } else if (fault.equals("network")) {
            var listener = new ServerSocket(7000);
            List<Socket> peers = new ArrayList<>();
            for (int n = 0; n < 3; n++) {
                var socket = new Socket("127.0.0.1", 7000);
                peers.add(listener.accept());
                clients.add(client(() -> call_backend(socket), false));
            }
            start(() -> {
                while (System.nanoTime() < deadline + 1_000_000_000) {
                    Thread.sleep(4);
                    for (Socket peer : peers) peer.getOutputStream().write(1);
                }
            });
        } else if (fault.equals("disk")) {
            for (int n = 0; n < 3; n++) {
                var journal = new RandomAccessFile("/journal", "rw");
                clients.add(client(() -> save(journal), true));
            }
        } else if (fault.equals("throttled")) {
            clients.add(client(Stall::crunch, false));
        }
        for (Thread thread : clients) thread.join();
        System.out.println("waited " + WAITED.sum());
    }
}
