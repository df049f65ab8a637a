import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.crypto.AuthServerBootstrap;
import org.apache.spark.network.sasl.ShuffleSecretManager;
import org.apache.spark.network.server.TransportServerBootstrap;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/**
 * Spark's shuffle service, put together as its main class does, but on loopback. Arguments: an app,
 * its secret or "", then settings as key=value.
 */
public class Service {
  public static void main(String[] args) throws Exception {
    Map<String, String> settings = new HashMap<>();
    for (int i = 2; i < args.length; i++) {
      String[] pair = args[i].split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(settings));
    List<TransportServerBootstrap> bootstraps = new ArrayList<>();
    if (!args[1].isEmpty()) {
      ShuffleSecretManager secrets = new ShuffleSecretManager();
      secrets.registerApp(args[0], args[1]);
      bootstraps.add(new AuthServerBootstrap(conf, secrets));
    }
    TransportContext context = new TransportContext(conf, new ExternalBlockHandler(conf, null), true);
    System.out.println("addr=127.0.0.1:" + context.createServer("127.0.0.1", 0, bootstraps).getPort());
    Thread.currentThread().join();
  }
}
