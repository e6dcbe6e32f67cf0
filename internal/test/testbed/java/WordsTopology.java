import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardCopyOption;
import java.time.Instant;
import java.util.Base64;
import java.util.Collections;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/**
 * The topology that Nimbo's tests run: WordsTopology NAME WORKERS STATUS_DIR [BLOB_KEY].
 *
 * <p>It uses raw Map types because they are what Storm 1.2 and 2.x have in common.
 */
@SuppressWarnings({"rawtypes", "unchecked"})
public class WordsTopology {
    private static final String STATUS_DIR = "words.status.dir";
    private static final String BLOB_FILE = "words.blob";

    public static void main(String[] args) throws Exception {
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("words", new Words(), 1);
        builder.setBolt("sink", new Sink(), 2).setNumTasks(4).fieldsGrouping("words", new Fields("word"));

        Config conf = new Config();
        conf.setNumWorkers(Integer.parseInt(args[1]));
        conf.setMessageTimeoutSecs(10);
        conf.put(Config.TOPOLOGY_STATS_SAMPLE_RATE, 1.0);
        conf.put(STATUS_DIR, args[2]);
        if (args.length > 3) {
            Map<String, Object> blob = new HashMap<>();
            blob.put("localname", BLOB_FILE);
            blob.put("uncompress", false);
            conf.put(Config.TOPOLOGY_BLOBSTORE_MAP, Collections.singletonMap(args[3], blob));
        }
        StormSubmitter.submitTopology(args[0], conf, builder.createTopology());
    }

    /** Emits a word every 50 ms, from enough different ones to reach every task of the bolt. */
    public static class Words extends BaseRichSpout {
        private transient SpoutOutputCollector collector;
        private transient Status status;
        private long emitted;
        private long due;

        @Override
        public void open(Map conf, TopologyContext context, SpoutOutputCollector collector) {
            this.collector = collector;
            status = new Status(conf, context);
        }

        @Override
        public void nextTuple() {
            long now = System.currentTimeMillis();
            if (now >= due) {
                due = now + 50;
                emitted++;
                collector.emit(new Values("word" + emitted % 32), emitted);
            }
        }

        @Override
        public void ack(Object id) {
            status.countAck();
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("word"));
        }
    }

    /** Acks every tuple. Its first task reports one error, on its first tuple. */
    public static class Sink extends BaseRichBolt {
        private transient OutputCollector collector;
        private transient Status status;
        private boolean owesError;

        @Override
        public void prepare(Map conf, TopologyContext context, OutputCollector collector) {
            this.collector = collector;
            status = new Status(conf, context);
            owesError = context.getThisTaskIndex() == 0;
        }

        @Override
        public void execute(Tuple tuple) {
            if (owesError) {
                owesError = false;
                collector.reportError(new RuntimeException("an error on purpose"));
            }
            collector.ack(tuple);
            status.countAck();
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    /** One task's status file, which topology.go reads as a TaskStatus. */
    private static class Status {
        private final TopologyContext context;
        private final Path file;
        private final String pid = ManagementFactory.getRuntimeMXBean().getName().split("@")[0];
        private long acked;
        private long due;

        Status(Map conf, TopologyContext context) {
            this.context = context;
            file = Paths.get((String) conf.get(STATUS_DIR), context.getThisTaskId() + ".json");
            write();
        }

        void countAck() {
            acked++;
            if (System.currentTimeMillis() >= due) {
                write();
            }
        }

        private void write() {
            due = System.currentTimeMillis() + 200;
            try {
                String json = String.format(Locale.ROOT,
                        "{\"Component\":\"%s\",\"Task\":%d,\"Pid\":%s,\"Port\":%d,\"Acked\":%d,\"Blob\":\"%s\",\"Time\":\"%s\"}",
                        context.getThisComponentId(), context.getThisTaskId(), pid, context.getThisWorkerPort(), acked,
                        Base64.getEncoder().encodeToString(blob()), Instant.now());
                Path temporary = Paths.get(file + "." + pid);
                Files.write(temporary, json.getBytes(StandardCharsets.UTF_8));
                Files.move(temporary, file, StandardCopyOption.ATOMIC_MOVE);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }

        /** The supervisor links the blob into the worker's directory, and replaces the link on an update. */
        private static byte[] blob() throws IOException {
            try {
                return Files.readAllBytes(Paths.get(BLOB_FILE));
            } catch (NoSuchFileException e) {
                return new byte[0];
            }
        }
    }
}
