package dev.plait.spark.cluster;

import static dev.plait.spark.cluster.Checks.assertCarried;
import static dev.plait.spark.cluster.Checks.assertResult;
import static dev.plait.spark.cluster.Rendezvous.await;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.StringReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.spark.HashPartitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaPairRDD;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import scala.Tuple2;

/** The plug-in under Spark's usual settings: LZ4, adaptive execution, and fetches to memory. */
class DefaultsTest {
    private static Cluster cluster;

    @BeforeAll
    static void start() throws IOException {
        Job.learnResults();
        // Only the manual's own text turns the plug-in on.
        Properties manual = new Properties();
        manual.load(new StringReader(Files.readString(Path.of("docs/spark.md")).split("```(properties)?")[1]));
        SparkConf conf = Cluster.quickConf().remove("spark.shuffle.manager");
        manual.stringPropertyNames().forEach(name -> conf.set(name, manual.getProperty(name)));
        cluster = new Cluster(conf, 2);
    }

    @AfterAll
    static void stop() {
        cluster.close();
    }

    @BeforeEach
    void awaitReplacements() {
        cluster.awaitExecutors(2);
        cluster.tasks().fetchFailures.clear();
    }

    @ParameterizedTest
    @EnumSource
    void givesTheResultsOfSparksOwnShuffle(Job job) {
        long ranged = cluster.metric("rangedBlocksFetched");
        assertCarried(cluster, () -> assertResult(job, job.run(cluster.session)));
        assertEquals(job == Job.JOIN, cluster.metric("rangedBlocksFetched") > ranged, "ranged reads");
    }

    @ParameterizedTest
    @EnumSource
    void recomputesWhatAKilledExecutorHeld(Job job) throws Exception {
        Freeze freeze = new Freeze(cluster, job);
        freeze.awaitStuckFetch();
        long fetched = freeze.waiting.metric("bytesFetched");
        ExecutorProcess.signal(freeze.stopped.pid, "KILL");

        assertResult(job, freeze.result.get());
        assertTrue(cluster.tasks().hasFetchFailure("plait server"), cluster.tasks().fetchFailures::toString);
        assertTrue(fetched > 0);
        Checks.awaitNoBuffers(cluster);

        // The replacement joins late, and both serves and fetches.
        cluster.awaitExecutors(2);
        assertCarried(cluster, () -> assertEquals(30_000, partitioned().count()));
        ExecutorProcess replacement = cluster.otherThan(freeze.waiting);
        assertTrue(replacement.metric("bytesServed") > 0 && replacement.metric("bytesFetched") > 0);
    }

    @Test
    void carriesAShuffleOfMostlyEmptyBlocksAndEmptyMaps() {
        JavaPairRDD<Integer, Integer> sparse = cluster.spark.parallelize(List.of(0, 3, 3, 11), 9)
                .mapToPair(key -> new Tuple2<>(key, 1))
                .reduceByKey(Integer::sum, 12);
        assertCarried(cluster, () -> {
            // Each executor reads every partition, so some block is remote wherever the maps ran.
            for (ExecutorProcess executor : cluster.executors()) {
                cluster.without(executor, () -> assertEquals(Map.of(0, 1, 3, 2, 11, 1), sparse.collectAsMap()));
            }
        });
    }

    @Test
    void unmapsAShuffleThatIsRemoved() {
        JavaPairRDD<Long, String> removed = partitioned();
        JavaPairRDD<Long, String> kept = partitioned();
        assertCarried(cluster, () -> assertEquals(removed.count(), kept.count()));
        assertTrue(maps().contains(filesOf(removed)));

        cluster.spark.sc().cleaner().get().doCleanupShuffle(shuffleId(removed), true);
        assertFalse(maps().contains(filesOf(removed)));
        assertTrue(maps().contains(filesOf(kept)));
    }

    @Test
    void aKilledTaskLeavesNoBuffer() throws Exception {
        String arrivals = Rendezvous.newDirectory().toString();
        CompletableFuture<Void> job = CompletableFuture.runAsync(() -> {
            cluster.spark.setJobGroup("doomed", "is interrupted while it holds blocks", true);
            try {
                partitioned().foreach(pair -> Rendezvous.meet(arrivals, 3));
            } finally {
                cluster.spark.clearJobGroup();
            }
        });
        await("tasks that hold blocks", () -> Rendezvous.list(Path.of(arrivals)).size() == 2
                && cluster.executors().stream().allMatch(executor -> executor.metric("bufferBytesInUse") > 0));
        cluster.spark.cancelJobGroup("doomed");
        assertThrows(ExecutionException.class, job::get);
        Checks.awaitNoBuffers(cluster);
    }

    @Test
    void sparkDiagnosesACorruptFileAndRecomputesIt() throws Exception {
        JavaPairRDD<Long, String> shuffled = partitioned();
        long sum = shuffled.values().map(value -> (long) value.hashCode()).reduce(Long::sum);
        ExecutorProcess holder = cluster.executors().get(0);
        cluster.without(holder, shuffled::count);
        Matcher mapped = Pattern.compile("/\\S*" + filesOf(shuffled) + "\\S*data").matcher(holder.proc("maps"));
        assertTrue(mapped.find());
        try (RandomAccessFile file = new RandomAccessFile(mapped.group(), "rw")) {
            file.seek(100);
            file.write(new byte[200]);
        }

        cluster.without(holder, () ->
                assertEquals(sum, shuffled.values().map(value -> (long) value.hashCode()).reduce(Long::sum)));
        assertTrue(cluster.tasks().hasFetchFailure("DISK_ISSUE"), cluster.tasks().fetchFailures::toString);
        Checks.awaitNoBuffers(cluster);
    }

    @Test
    void listensOnlyOnSparksAddress() {
        assertCarried(cluster, () -> partitioned().count());
        // The namespace holds only this cluster, whose master and workers are bound likewise.
        ExecutorProcess executor = cluster.executors().get(0);
        List<String> listening = (executor.proc("net/tcp") + executor.proc("net/tcp6")).lines()
                .map(line -> line.trim().split(" +"))
                .filter(socket -> socket[3].equals("0A"))
                .map(socket -> socket[1])
                .collect(Collectors.toList());
        assertFalse(listening.isEmpty());
        assertTrue(listening.stream().allMatch(address -> address.contains("0100007F:")), listening::toString);
    }

    private static JavaPairRDD<Long, String> partitioned() {
        return Job.pairs(cluster.session, 1000).partitionBy(new HashPartitioner(4));
    }

    private static int shuffleId(JavaPairRDD<?, ?> shuffled) {
        return ((ShuffleDependency<?, ?, ?>) shuffled.rdd().dependencies().head()).shuffleId();
    }

    private static String filesOf(JavaPairRDD<?, ?> shuffled) {
        return "/shuffle_" + shuffleId(shuffled) + "_";
    }

    private static String maps() {
        return cluster.executors().stream().map(executor -> executor.proc("maps")).collect(Collectors.joining());
    }
}
