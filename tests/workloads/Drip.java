import java.util.ArrayList;
import java.util.List;

/** See drip.c. */
public class Drip {
    static final List<byte[]> KEPT = new ArrayList<>();
    static volatile byte[] sink;

    static void churn() {
        for (int i = 0; i < 20; i++) sink = new byte[240];
    }

    static void remember() {
        KEPT.add(new byte[240]);
    }

    public static void main(String[] args) throws InterruptedException {
        while (true) {
            for (int i = 0; i < 200; i++) {
                churn();
                if (args[0].equals("1")) remember();
            }
            System.out.println(256L * KEPT.size());
            Thread.sleep(5);
        }
    }
}
