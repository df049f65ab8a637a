import java.util.*;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.crypto.AuthServerBootstrap;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.server.TransportServerBootstrap;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.util.*;

/**
 * Starts Spark's own shuffle service on loopback for each input line, and answers with its port.
 * A line holds the secret, which may be empty, and settings as key=value, separated by tabs.
 */
public class Server {
  public static void main(String[] args) throws Exception {
    for (Scanner in = new Scanner(System.in); in.hasNextLine(); ) {
      String[] words = in.nextLine().split("\t", -1);
      Map<String, String> settings = new HashMap<>();
      for (int i = 1; i < words.length; i++) settings.put(words[i].split("=", 2)[0], words[i].split("=", 2)[1]);
      TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(settings));
      List<TransportServerBootstrap> guards = new ArrayList<>();
      if (!words[0].isEmpty()) {
        guards.add(new AuthServerBootstrap(conf, new SecretKeyHolder() {
          public String getSaslUser(String app) { return "sparkSaslUser"; }
          public String getSecretKey(String app) { return words[0]; }
        }));
      }
      TransportContext context = new TransportContext(conf, new ExternalBlockHandler(conf, null));
      System.out.println("= " + context.createServer("127.0.0.1", 0, guards).getPort());
    }
    System.exit(0);
  }
}
