import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.Callable;
import org.apache.commons.lang3.exception.ExceptionUtils;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.SparkSession;

/**
 * Runs Spark applications, one after another, and one step for each line of its input. Its argument
 * is a scratch directory. A step is answered by "= " and an Outcome, or by "! " and an exception.
 */
public class Driver {
  static Path scratch;
  static SparkSession spark;
  static JavaSparkContext context;
  static Cluster cluster;
  static KeptShuffle kept;

  public static void main(String[] args) throws Exception {
    scratch = Path.of(args[0]);
    ObjectMapper json = new ObjectMapper();
    for (Scanner in = new Scanner(System.in); in.hasNextLine(); ) {
      List<String> words = Arrays.asList(in.nextLine().split("\t"));
      try {
        System.out.println("= " + json.writeValueAsString(run(words.get(0), words.subList(1, words.size()))));
      } catch (Throwable failure) {
        failure.printStackTrace();
        System.out.println("! " + json.writeValueAsString(failure + ", from " + ExceptionUtils.getRootCause(failure)));
      }
    }
    System.exit(0);
  }

  static Outcome run(String step, List<String> args) throws Exception {
    Outcome outcome = new Outcome();
    if (step.equals("start")) {
      start(args);
      outcome.result = context.sc().applicationId();
    } else if (step.equals("stop")) {
      stop();
    } else {
      context.sc().listenerBus().waitUntilEmpty();
      Outcome.Listener listener = outcome.new Listener();
      context.sc().addSparkListener(listener);
      act(step, args, outcome);
      context.sc().listenerBus().waitUntilEmpty();
      context.sc().removeSparkListener(listener);
    }
    return outcome;
  }

  static void act(String step, List<String> args, Outcome outcome) throws Exception {
    switch (step) {
      case "query" -> new Queries(spark, outcome).run(args.get(0));
      case "write" -> kept = new KeptShuffle(context, scratch, args.isEmpty() ? "" : args.get(0), outcome);
      case "await" -> kept.await();
      case "read" -> outcome.result = kept.digest();
      case "attempts" -> outcome.result = kept.attempts();
      case "backlog" -> outcome.result = Backlog.read(context);
      case "manyMaps" -> outcome.result = ManyMaps.read(context, Integer.parseInt(args.get(0)));
      case "release" -> kept.shuffled.rdd().cleanShuffleDependencies(true);
      case "kill" -> cluster.destroyExecutors();
      case "executors" -> until("there are so many executors", () -> executors() == Integer.parseInt(args.get(0)));
      case "secret" -> outcome.result = SparkEnv.get().securityManager().getSecretKey();
      case "set" -> context.sc().conf().set(args.get(0), args.get(1));
      default -> throw new IllegalArgumentException("there is no step " + step);
    }
  }

  /** Without spark.master among the settings, the application gets a cluster of its own. */
  static void start(List<String> settings) {
    SparkConf conf = new SparkConf().setAppName("plugin");
    for (String setting : settings) {
      String[] pair = setting.split("=", 2);
      conf.set(pair[0], pair[1]);
    }
    if (!conf.contains("spark.master")) {
      cluster = new Cluster(conf, scratch);
      conf.setMaster(cluster.url);
    }
    spark = SparkSession.builder().config(conf).getOrCreate();
    context = JavaSparkContext.fromSparkContext(spark.sparkContext());
  }

  static void stop() {
    if (spark != null) spark.stop();
    if (cluster != null) cluster.stop();
    spark = null;
    cluster = null;
    kept = null;
  }

  static int executors() {
    return context.sc().getExecutorIds().size();
  }

  static void until(String what, Callable<Boolean> reached) throws Exception {
    long deadline = System.nanoTime() + 200_000_000_000L;
    while (!reached.call()) {
      if (System.nanoTime() > deadline) throw new IllegalStateException("gave up waiting until " + what);
      Thread.sleep(20);
    }
  }
}
