import java.io.ByteArrayOutputStream;
import java.io.File;
import java.util.Arrays;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends commands from the published schema alone: BROKERS CONTROL_TOPIC TOPIC "ACTION [KEY=VALUE]"... */
class SendCommands {
    public static void main(String[] args) throws Exception {
        Schema schema = new Schema.Parser().parse(new File("schemas/command.avsc"));
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new ByteArraySerializer())) {
            for (String command : Arrays.copyOfRange(args, 3, args.length)) {
                String[] words = command.split("[ =]");
                var record = new GenericRecordBuilder(schema)
                    .set("topic", args[2])
                    .set("action", new GenericData.EnumSymbol(schema.getField("action").schema(), words[0]))
                    .set("issued_by", "java")
                    .set("properties", words.length > 1 ? Map.of(words[1], words[2]) : Map.of())
                    .build();
                var bytes = new ByteArrayOutputStream();
                new GenericDatumWriter<>(schema).write(record, EncoderFactory.get().directBinaryEncoder(bytes, null));
                producer.send(new ProducerRecord<>(args[1], args[2], bytes.toByteArray())).get();
            }
        }
    }
}
