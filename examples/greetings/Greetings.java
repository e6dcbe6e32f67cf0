import java.util.Map;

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
import org.apache.storm.utils.Utils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The topology of docs/walkthrough.md. Its argument is a greeting, which tells one version from another. */
public class Greetings {
    private static final Logger LOG = LoggerFactory.getLogger(Greetings.class);

    public static void main(String[] args) throws Exception {
        if (args.length != 1) {
            System.err.println("usage: Greetings GREETING");
            System.exit(2);
        }
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("greeter", new Greeter(args[0]));
        builder.setBolt("shouter", new Shouter()).shuffleGrouping("greeter");
        StormSubmitter.submitTopology("greetings", new Config(), builder.createTopology());
    }

    /** Emits the greeting ten times a second, and logs every tenth ack. */
    static class Greeter extends BaseRichSpout {
        private final String greeting;
        private SpoutOutputCollector collector;
        private long emitted;
        private long acked;

        Greeter(String greeting) {
            this.greeting = greeting;
        }

        @Override
        public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector collector) {
            this.collector = collector;
        }

        @Override
        public void nextTuple() {
            Utils.sleep(100);
            emitted++;
            collector.emit(new Values(greeting), emitted);
        }

        @Override
        public void ack(Object id) {
            acked++;
            if (acked % 10 == 0) {
                LOG.info("{}: {} tuples acked", greeting, acked);
            }
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("greeting"));
        }
    }

    /** Emits each greeting in capitals. Storm acks the tuple when execute returns. */
    static class Shouter extends BaseBasicBolt {
        @Override
        public void execute(Tuple tuple, BasicOutputCollector collector) {
            collector.emit(new Values(tuple.getString(0).toUpperCase()));
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("shout"));
        }
    }
}
