import org.apache.spark.network.TransportContext;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/** Runs Spark's own shuffle service on the host and port of its arguments, until its input ends. */
public class StockService {
  public static void main(String[] args) throws Exception {
    TransportConf conf = new TransportConf("shuffle", MapConfigProvider.EMPTY);
    TransportContext context = new TransportContext(conf, new ExternalBlockHandler(conf, null));
    context.createServer(args[0], Integer.parseInt(args[1]), java.util.List.of());
    System.out.println("= listening");
    System.in.read();
    System.exit(0);
  }
}
