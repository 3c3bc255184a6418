import java.util.ArrayList;
import java.util.List;

/** See hold.c. */
public class Hold {
    static final List<byte[]> KEPT = new ArrayList<>();
    static volatile byte[] sink;

    static void churn() {
        for (int i = 0; i < 200; i++) sink = new byte[4096];
    }

    static void remember() {
        KEPT.add(new byte[(1 << 20) - 64]);
    }

    public static void main(String[] args) throws InterruptedException {
        for (int turn = -100; ; turn++) {
            churn();
            if (turn >= 0 && turn < Integer.parseInt(args[0])) remember();
            Thread.sleep(20);
        }
    }
}
