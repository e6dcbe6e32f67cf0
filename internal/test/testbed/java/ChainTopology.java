import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InvalidObjectException;
import java.io.ObjectInputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.UUID;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/**
 * The topology that the tests of deploys run: ChainTopology NAME WORKERS JOURNAL_DIR STAGE...
 *
 * <p>A spout feeds a chain of bolts, one for each STAGE. chain.go lists the kinds of stage, and reads the journals.
 */
@SuppressWarnings({"rawtypes", "unchecked"})
public class ChainTopology {
    public static void main(String[] args) throws Exception {
        TopologyBuilder builder = new TopologyBuilder();
        String previous = "numbers";
        builder.setSpout(previous, new Numbers(args[2]), 1);
        for (int i = 3; i < args.length; i++) {
            String id = args[i] + (i - 2);
            builder.setBolt(id, new Stage(args[i]), 2).fieldsGrouping(previous, new Fields("number"));
            previous = id;
        }
        Config conf = new Config();
        conf.setNumWorkers(Integer.parseInt(args[1]));
        StormSubmitter.submitTopology(args[0], conf, builder.createTopology());
    }

    /** Emits a number every 20 ms, and writes all that happens to it into a journal of this process's own. */
    public static class Numbers extends BaseRichSpout {
        private final String dir;
        private transient SpoutOutputCollector collector;
        private transient OutputStream journal;
        private long emitted;
        private long due;

        public Numbers(String dir) {
            this.dir = dir;
        }

        @Override
        public void open(Map conf, TopologyContext context, SpoutOutputCollector collector) {
            this.collector = collector;
            try {
                journal = new FileOutputStream(dir + "/" + context.getStormId() + "." + UUID.randomUUID());
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }

        @Override
        public void activate() {
            note("activate");
        }

        @Override
        public void nextTuple() {
            long now = System.currentTimeMillis();
            if (now >= due) {
                due = now + 20;
                emitted++;
                note("emit");
                collector.emit(new Values(emitted), emitted);
            }
        }

        @Override
        public void ack(Object id) {
            note("ack");
        }

        private void note(String event) {
            try {
                journal.write((event + " " + System.currentTimeMillis() + "\n").getBytes(StandardCharsets.UTF_8));
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("number"));
        }
    }

    /** Passes each number on, unless its kind is to fail. */
    public static class Stage extends BaseBasicBolt {
        private final String kind;

        public Stage(String kind) {
            this.kind = kind;
        }

        private void readObject(ObjectInputStream in) throws IOException, ClassNotFoundException {
            in.defaultReadObject();
            if (kind.equals("unreadable")) {
                throw new InvalidObjectException("unreadable on purpose");
            }
        }

        @Override
        public void prepare(Map conf, TopologyContext context) {
            if (kind.equals("unprepared")) {
                throw new IllegalStateException("unprepared on purpose");
            }
        }

        @Override
        public void execute(Tuple tuple, BasicOutputCollector collector) {
            long number = tuple.getLong(0);
            collector.emit(new Values(kind.equals("library") ? ChainLibrary.next(number) : number));
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("number"));
        }
    }
}
