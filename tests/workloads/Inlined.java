// Spends a second and a half in small methods of the JDK, which HotSpot inlines.
import java.util.HashMap;

public class Inlined {
    static void count(HashMap<String, Integer> counts) {
        for (int i = 0; i < 1000; i++) counts.merge(Integer.toString(i), 1, Integer::sum);
    }

    public static void main(String[] args) {
        for (long end = System.nanoTime() + 1_500_000_000L; System.nanoTime() < end;) count(new HashMap<>());
    }
}
