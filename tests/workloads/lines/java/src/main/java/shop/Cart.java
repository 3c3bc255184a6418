// Most of `price` is on the line that is marked.
package shop;

public class Cart {
    static int sum;

    static void roundUp(int n) {
        for (int i = 0; i < n; i++) sum = sum * 7 + i;
    }

    static void price(int n) {
        for (int i = 0; i < n; i++) sum = sum * 3 + i;
        for (int i = 0; i < 8 * n; i++) sum = sum * 5 + i; // HOT <b>
        roundUp(n);
    }

    public static void main(String[] arguments) {
        while (true) price(100000);
    }
}
