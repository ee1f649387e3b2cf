import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Lets everyone see a topic or a group and nobody use it, or undoes that: BROKERS deny|allow topic|group NAME */
class Access {
    public static void main(String[] args) throws Exception {
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
            var resource = new ResourcePattern(ResourceType.fromString(args[2]), args[3], PatternType.LITERAL);
            var describe = new AccessControlEntry("User:*", "*", AclOperation.DESCRIBE, AclPermissionType.ALLOW);
            var binding = new AclBinding(resource, describe);
            if (args[1].equals("deny")) {
                admin.createAcls(List.of(binding)).all().get();
            } else {
                admin.deleteAcls(List.of(binding.toFilter())).all().get();
            }
        }
    }
}
