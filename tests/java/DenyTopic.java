import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Creates a topic that everyone may see and nobody may read: BROKERS TOPIC */
class DenyTopic {
    public static void main(String[] args) throws Exception {
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
            admin.createTopics(List.of(new NewTopic(args[1], 1, (short) 1))).all().get();
            var topic = new ResourcePattern(ResourceType.TOPIC, args[1], PatternType.LITERAL);
            var describe = new AccessControlEntry("User:*", "*", AclOperation.DESCRIBE, AclPermissionType.ALLOW);
            admin.createAcls(List.of(new AclBinding(topic, describe))).all().get();
        }
    }
}
