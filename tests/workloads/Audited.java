import java.nio.file.Path;
import java.time.Duration;
import jdk.jfr.Event;
import jdk.jfr.Recording;

/** Records its own events, which hold a secret, together with samples. Its arguments are the file and the secret. */
public class Audited {
    static class Login extends Event {
        String password;
    }

    static volatile long sink;

    static void burn() {
        for (int i = 0; i < 3_000_000; i++) sink = sink * 31 + i;
    }

    public static void main(String[] arguments) throws Exception {
        try (Recording recording = new Recording()) {
            recording.enable(Login.class).withStackTrace();
            recording.enable("jdk.ExecutionSample").withPeriod(Duration.ofMillis(10));
            recording.start();
            // A string that comes more than once goes to the pool.
            for (int round = 0; round < 50; round++) {
                Login login = new Login();
                login.password = arguments[1];
                login.commit();
                burn();
            }
            recording.dump(Path.of(arguments[0]));
        }
    }
}
