import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.storm.StormSubmitter;
import org.apache.storm.blobstore.BlobStoreAclHandler;
import org.apache.storm.blobstore.NimbusBlobStore;
import org.apache.storm.generated.KeyNotFoundException;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.SettableBlobMeta;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.testing.TestWordCounter;
import org.apache.storm.testing.TestWordSpout;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/**
 * Times Storm's client on one connection. Each line of input is a command and its arguments, separated by tabs. Each
 * line of output is an answer, which starts with nanoseconds. Any failure ends the program.
 */
public class Driver {
    /** The size in which `storm blobstore` writes. */
    private static final int BLOB_CHUNK = 8 << 10;

    private final Map<String, Object> conf = Utils.readStormConfig();
    private final NimbusClient nimbus = NimbusClient.Builder.withConf(conf).build();
    private final NimbusBlobStore store = new NimbusBlobStore();
    private final StormTopology topology;
    private byte[] wanted = new byte[0];
    private byte[] received = new byte[0];

    private Driver() {
        store.setClient(conf, nimbus);
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("words", new TestWordSpout(), 2);
        builder.setBolt("count", new TestWordCounter(), 4).shuffleGrouping("words");
        topology = Utils.addVersions(builder.createTopology());
    }

    public static void main(String[] args) {
        PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err); // where Storm logs
        try (BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            Driver driver = new Driver();
            for (String line; (line = commands.readLine()) != null; ) {
                answers.println(driver.run(line.split("\t")));
            }
        } catch (Throwable e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private Object run(String[] words) throws Exception {
        List<String> rest = Arrays.asList(words).subList(2, words.length);
        return switch (words[0]) {
            case "upload" -> each(rest, key -> upload(fileOf(words[1], key), key));
            case "download" -> each(rest, key -> download(fileOf(words[1], key), key));
            case "delete" -> each(Arrays.asList(words).subList(1, words.length), this::delete);
            case "meta" -> meta(Long.parseLong(words[1]), rest);
            case "jar" -> jar(words[1]);
            case "submit" -> time(() ->
                nimbus.getClient().submitTopology(words[1], words[2], "{\"topology.workers\":2}", topology));
            case "kill" -> kill(words[1]);
            default -> throw new IllegalArgumentException("no command " + words[0]);
        };
    }

    /** A directory has a file for each key. */
    private static Path fileOf(String path, String key) {
        return Files.isDirectory(Path.of(path)) ? Path.of(path, key) : Path.of(path);
    }

    private long upload(Path file, String key) throws Exception {
        byte[] chunk = new byte[BLOB_CHUNK];
        try (InputStream in = Files.newInputStream(file)) {
            return time(() -> {
                try (OutputStream out = store.createBlob(key, new SettableBlobMeta(BlobStoreAclHandler.WORLD_EVERYTHING))) {
                    for (int n; (n = in.read(chunk)) > 0; ) {
                        out.write(chunk, 0, n);
                    }
                }
            });
        }
    }

    /** Reads a blob into memory, and then compares it with the file. */
    private long download(Path file, String key) throws Exception {
        int size = (int) Files.size(file);
        if (received.length < size) {
            received = new byte[size];
            wanted = new byte[size];
        }
        try (InputStream in = Files.newInputStream(file)) {
            in.readNBytes(wanted, 0, size);
        }
        Arrays.fill(received, 0, size, (byte) 0);
        long took = time(() -> {
            try (InputStream in = store.getBlob(key)) {
                if (in.readNBytes(received, 0, size) != size || in.read(new byte[1]) > 0) {
                    throw new IOException(key + " is not as long as " + file);
                }
            }
        });
        if (!Arrays.equals(received, 0, size, wanted, 0, size)) {
            throw new IOException(key + " differs from " + file);
        }
        return took;
    }

    private long delete(String key) throws Exception {
        return time(() -> {
            try {
                store.deleteBlob(key);
            } catch (KeyNotFoundException e) {
                // Nimbus may have cleaned up a topology's jar already.
            }
        });
    }

    /** Calls getBlobMeta on the keys in turn for some nanoseconds, and returns the median. */
    private long meta(long duration, List<String> keys) throws Exception {
        List<Long> times = new ArrayList<>();
        for (long began = System.nanoTime(); times.size() < 3 || System.nanoTime() - began < duration; ) {
            String key = keys.get(times.size() % keys.size());
            times.add(time(() -> store.getBlobMeta(key)));
        }
        times.sort(null);
        return times.get(times.size() / 2);
    }

    /** Uploads as `storm jar` does. The answer ends with the jar's location. */
    private String jar(String file) {
        long began = System.nanoTime();
        String location = StormSubmitter.submitJarAs(conf, file, null, nimbus);
        return (System.nanoTime() - began) + "\t" + location;
    }

    private long kill(String name) throws Exception {
        KillOptions now = new KillOptions();
        now.set_wait_secs(0);
        return time(() -> nimbus.getClient().killTopologyWithOpts(name, now));
    }

    private static String each(List<String> keys, TimedOnKey work) throws Exception {
        StringJoiner times = new StringJoiner("\t");
        for (String key : keys) {
            times.add(Long.toString(work.run(key)));
        }
        return times.toString();
    }

    private static long time(Work work) throws Exception {
        long began = System.nanoTime();
        work.run();
        return System.nanoTime() - began;
    }

    private interface Work {
        void run() throws Exception;
    }

    private interface TimedOnKey {
        long run(String key) throws Exception;
    }
}
