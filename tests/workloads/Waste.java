import java.io.OutputStream;
import java.util.logging.Logger;
import java.util.logging.SimpleFormatter;
import java.util.logging.StreamHandler;
import java.util.regex.Pattern;

/** Wastes CPU time in the way that its argument names. With "none", it does the same things well. */
public class Waste {
    static final String ROUTE = "^/items/(\\d+)/(reviews|prices)$";
    static final Logger LOGGER = Logger.getLogger("waste");
    static final Object[] KEPT = new Object[500_000];
    static volatile Object sink;
    static long sum;

    static void faulty(String fault, int turn) {
        switch (fault) {
            case "garbage_collection":
                KEPT[turn % KEPT.length] = new long[8];
                break;
            case "regex_compilation":
                sink = "/items/7/prices".matches(ROUTE);
                break;
            case "logging":
                LOGGER.info("served a request");
                break;
            case "exceptions":
                try {
                    sum += Integer.parseInt("seven");
                } catch (NumberFormatException expected) {
                    sink = expected;
                }
                break;
            default:
                Thread.yield();
        }
    }

    public static void main(String[] args) {
        LOGGER.setUseParentHandlers(false);
        LOGGER.addHandler(new StreamHandler(OutputStream.nullOutputStream(), new SimpleFormatter()));
        Pattern pattern = Pattern.compile(ROUTE);
        System.out.println("ready");
        for (int turn = 0; ; turn = (turn + 1) & Integer.MAX_VALUE) {
            if (!args[0].equals("none")) {
                faulty(args[0], turn);
                continue;
            }
            sink = pattern.matcher("/items/" + turn + "/prices").matches();
            LOGGER.fine("served a request");
            for (int i = 0; i < 2000; i++) sum = sum * 31 + i;
        }
    }
}
