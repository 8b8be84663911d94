package dev.plait.ucp;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** Another process, which must end well and with no complaint from its JVM. */
final class Child implements AutoCloseable {
    static final String JAVA = Path.of(System.getProperty("java.home"), "bin", "java").toString();

    private static final int PATIENCE_S = 50;

    /** A lambda that runs in another JVM. It can use only what is serializable. */
    interface Program extends Serializable {
        void run() throws Exception;
    }

    private final Process process;
    private final Path log;
    private boolean isKilled;

    Child(ProcessBuilder builder) throws IOException {
        log = Files.createTempFile("plait-test", ".log");
        process = builder.redirectErrorStream(true).redirectOutput(log.toFile()).start();
    }

    static Child run(Program program, String... jvmFlags) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
            out.writeObject(program);
        }
        List<String> command = new ArrayList<>();
        command.add(JAVA);
        command.addAll(List.of("-ea", "-Xcheck:jni", "-XX:-UsePerfData"));
        // These two start faster, and a test that gives flags wants the defaults.
        command.addAll(
                jvmFlags.length > 0 ? List.of(jvmFlags) : List.of("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"));
        command.addAll(List.of("-cp", System.getProperty("java.class.path"), Child.class.getName()));
        command.add(Base64.getEncoder().encodeToString(bytes.toByteArray()));
        return new Child(new ProcessBuilder(command));
    }

    public static void main(String[] args) {
        // It must not outlive a test that has hung or died.
        CompletableFuture.delayedExecutor(2 * PATIENCE_S, TimeUnit.SECONDS, Runnable::run)
                .execute(() -> Runtime.getRuntime().halt(3));
        byte[] bytes = Base64.getDecoder().decode(args[0]);
        try (ObjectInputStream in = new ObjectInputStream(new ByteArrayInputStream(bytes))) {
            ((Program) in.readObject()).run();
        } catch (Exception | AssertionError e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    boolean isAlive() {
        return process.isAlive();
    }

    void kill() {
        isKilled = true;
        process.destroyForcibly();
    }

    String output() {
        try {
            return Files.readString(log);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Waits for its end. */
    @Override
    public void close() throws IOException {
        process.onExit()
                .completeOnTimeout(process, PATIENCE_S, TimeUnit.SECONDS)
                .join();
        boolean hasEnded = !process.isAlive();
        process.destroyForcibly();
        String output = output();
        Files.delete(log);
        assertTrue(hasEnded, "the other process hangs:\n" + output);
        assertEquals(isKilled ? 137 : 0, process.exitValue(), output);
        Checked.assertNoComplaints(output);
    }
}
