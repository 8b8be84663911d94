package dev.plait.ucp;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The samples of docs/java.md print what their comments say. */
class ManualTest extends Checked {
    private static final String END_OF_TRY = "        }\n    }\n}\n";

    @TempDir
    Path folder;

    @Test
    void theFirstSampleIsAWholeProgram() throws Exception {
        run(samples().get(0));
    }

    @Test
    @Tag("gpu")
    void theOthersContinueIt() throws Exception {
        List<String> samples = samples();
        assertTrue(samples.get(0).endsWith(END_OF_TRY));
        run(samples.get(0).replace(END_OF_TRY, String.join("", samples.subList(1, samples.size())) + END_OF_TRY));
    }

    private static List<String> samples() throws IOException {
        return find("(?s)```java\n(.*?)```", Files.readString(Path.of("../../docs/java.md")));
    }

    private static List<String> find(String pattern, String text) {
        return Pattern.compile(pattern).matcher(text).results().map(it -> it.group(1)).collect(Collectors.toList());
    }

    private void run(String source) throws Exception {
        Path library = Path.of(UcpContext.class.getProtectionDomain().getCodeSource().getLocation().toURI());
        Path file = Files.writeString(folder.resolve("Hello.java"), source);
        ProcessBuilder java =
                new ProcessBuilder(Child.JAVA, "-XX:TieredStopAtLevel=1", "-cp", library.toString(), file.toString());
        java.environment().put("PLAIT_NET_DEVICES", "lo");
        Child child = new Child(java);
        try (child) {
            Kit.until(() -> !child.isAlive());
            // A new JVM warns of any JNI library.
            assertEquals(find("println\\(.*\\); // (.*)", source), find("(?m)^(?!WARNING: )(.+)", child.output()));
        }
    }
}
