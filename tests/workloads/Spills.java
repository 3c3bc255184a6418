// Spends its time where compiled code has more on the stack than its frame: in the collector's
// barriers, and in the intrinsic that compares two strings.
public class Spills {
    static class Node { Node next; }

    static volatile int sink;

    static int walk(Node[] nodes) {
        int loops = 0;
        for (Node node : nodes) loops += node.next.next == node ? 1 : 0;
        return loops;
    }

    static int compare(String left, String right) {
        return left.compareTo(right);
    }

    public static void main(String[] args) {
        Node[] nodes = new Node[200_000];
        for (int i = 0; i < nodes.length; i++) nodes[i] = new Node();
        for (int i = 0; i < nodes.length; i++) nodes[i].next = nodes[(i + 1) % nodes.length];
        String left = "a".repeat(5000) + "b";
        String right = "a".repeat(5000) + "c";
        Thread collector = new Thread(() -> { while (true) System.gc(); });
        collector.setDaemon(true);
        collector.start();
        for (long end = System.nanoTime() + 3_000_000_000L; System.nanoTime() < end;) {
            sink = walk(nodes);
            for (int i = 0; i < 10_000; i++) sink = compare(left, right);
        }
    }
}
