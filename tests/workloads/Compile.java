import java.nio.file.Files;
import javax.tools.ToolProvider;

/** Runs the JDK's compiler on some sources, over and over: Compile SECONDS FILE... */
public class Compile {
    public static void main(String[] args) throws Exception {
        long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000_000L;
        args[0] = "-d";
        var options = new java.util.ArrayList<>(java.util.List.of(args));
        options.add(1, Files.createTempDirectory(java.nio.file.Path.of("."), "classes").toString());
        while (System.nanoTime() < end) {
            if (ToolProvider.getSystemJavaCompiler().run(null, null, null, options.toArray(String[]::new)) != 0) {
                System.exit(1);
            }
        }
    }
}
