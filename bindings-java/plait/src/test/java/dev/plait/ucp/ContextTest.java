package dev.plait.ucp;

import static dev.plait.ucp.Kit.assertRefused;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.junit.jupiter.api.Test;

/** What a context tells of itself. */
class ContextTest extends Checked {
    @Test
    void theVersionIsThatOfTheJar() throws Exception {
        String version = UcpContext.getVersion();
        assertTrue(Files.readString(Path.of("pom.xml")).contains("<version>" + version + "</version>"), version);
    }

    @Test
    void everySettingIsListedAndTheSecretIsHidden() {
        try (Side side = new Side("tcp", "secret", "correct horse battery staple")) {
            Map<String, String> settings = side.context.getSettings();
            assertEquals("tcp", settings.get("transports"));
            assertEquals("(hidden)", settings.get("secret"));
            settings.forEach((name, value) -> assertEquals(side.context.getSetting(name), value, name));
            side.context.close();
            assertRefused("closed", side.context::getSettings);
        }
    }
}
