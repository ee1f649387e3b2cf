import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topics as hosted services do. A word in a topic's name chooses a stricter service. */
public class HostedPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        Map<String, String> settings = request.configs();
        if (Long.parseLong(settings.getOrDefault("max.message.bytes", "0")) > 8_388_608) {
            throw new PolicyViolationException("max.message.bytes is too large");
        }
        if (request.topic().contains("expiring") && "-1".equals(settings.get("retention.ms"))) {
            throw new PolicyViolationException("retention.ms must be limited");
        }
        if (request.topic().contains("forbidden")) {
            throw new PolicyViolationException("no such topic may be created");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
