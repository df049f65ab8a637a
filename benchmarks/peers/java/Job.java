import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.expr;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.spark.Dependency;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkContext;
import org.apache.spark.executor.ShuffleReadMetrics;
import org.apache.spark.rdd.RDD;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import scala.concurrent.Await;
import scala.concurrent.duration.Duration;

/**
 * A Spark application, set up by system properties. A job takes two lines of input, so that its
 * files can be evicted in between. Times are in nanoseconds. A wrong result or a failed task ends
 * the process.
 *
 * <p>The first line gives the maps, partitions and rows, and runs the map stage. The answer is its
 * time. The second, any word, runs the rest. The answer is its time, its tasks' run time and fetch
 * wait, and the blocks and bytes that they fetched remotely.
 */
public class Job extends SparkListener {
  static final Map<Long, Row> digestByRows = new HashMap<>();

  final AtomicLong reduceMillis = new AtomicLong();
  final AtomicLong waitMillis = new AtomicLong();
  final AtomicLong blocks = new AtomicLong();
  final AtomicLong bytes = new AtomicLong();
  final AtomicLong failures = new AtomicLong();

  @Override
  public void onTaskEnd(SparkListenerTaskEnd task) {
    if (!task.taskInfo().successful()) {
      failures.incrementAndGet();
      return;
    }
    ShuffleReadMetrics read = task.taskMetrics().shuffleReadMetrics();
    if (read.recordsRead() > 0) reduceMillis.addAndGet(task.taskMetrics().executorRunTime());
    waitMillis.addAndGet(read.fetchWaitTime());
    blocks.addAndGet(read.remoteBlocksFetched());
    bytes.addAndGet(read.remoteBytesRead());
  }

  public static void main(String[] args) {
    try (Scanner in = new Scanner(System.in)) {
      SparkSession spark = SparkSession.builder().appName("blocks").getOrCreate();
      while (in.hasNextInt()) run(spark, in.nextInt(), in.nextInt(), in.nextLong(), in);
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  static void run(SparkSession spark, int maps, int partitions, long rows, Scanner in) throws Exception {
    SparkContext context = spark.sparkContext();
    Row want = digestByRows.computeIfAbsent(rows, n -> digest(table(spark, n, 1)).collectAsList().get(0));
    context.listenerBus().waitUntilEmpty();
    Job counted = new Job();
    context.addSparkListener(counted);

    long start = System.nanoTime();
    Dataset<Row> query = digest(table(spark, rows, maps).repartition(partitions, col("id")));
    List<ShuffleDependency<?, ?, ?>> shuffles = shuffles(query.queryExecution().toRdd());
    Await.result(context.submitMapStage(shuffles.get(0)), Duration.Inf());
    System.out.println("answer: " + (System.nanoTime() - start));

    in.next();
    start = System.nanoTime();
    Row got = query.collectAsList().get(0);
    long elapsed = System.nanoTime() - start;

    context.listenerBus().waitUntilEmpty();
    context.removeSparkListener(counted);
    if (!got.equals(want)) throw new IllegalStateException("the shuffled rows give " + got + ", not " + want);
    if (counted.failures.get() > 0) throw new IllegalStateException(counted.failures + " tasks failed");
    // Left to the garbage collector, this would fall into some later job.
    for (ShuffleDependency<?, ?, ?> shuffle : shuffles) context.cleaner().get().doCleanupShuffle(shuffle.shuffleId(), true);
    System.out.printf("answer: %d %d %d %d %d%n",
        elapsed, counted.reduceMillis.get() * 1_000_000, counted.waitMillis.get() * 1_000_000, counted.blocks.get(), counted.bytes.get());
  }

  /** Returns the shuffles on the way to an RDD with one source, the earliest first. */
  static List<ShuffleDependency<?, ?, ?>> shuffles(RDD<?> rdd) {
    List<ShuffleDependency<?, ?, ?>> found = new ArrayList<>();
    while (!rdd.dependencies().isEmpty()) {
      Dependency<?> dependency = rdd.dependencies().head();
      if (dependency instanceof ShuffleDependency) found.add(0, (ShuffleDependency<?, ?, ?>) dependency);
      rdd = dependency.rdd();
    }
    return found;
  }

  static Dataset<Row> table(SparkSession spark, long rows, int maps) {
    return spark.range(0, rows, 1, maps).select(col("id"), expr("xxhash64(id) AS value"));
  }

  static Dataset<Row> digest(Dataset<Row> rows) {
    return rows.agg(expr("count(*)"), expr("bit_xor(xxhash64(id, value))"));
  }
}
