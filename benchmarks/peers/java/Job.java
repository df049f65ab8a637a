import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.expr;

import java.util.Scanner;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.spark.executor.ShuffleReadMetrics;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * A Spark application, set up by system properties. Each line of input gives the maps, partitions
 * and rows of a job. The answer is its time and its tasks' fetch wait, in nanoseconds, and the
 * blocks and bytes that they fetched remotely. A wrong result or a failed task ends the process.
 */
public class Job extends SparkListener {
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
    waitMillis.addAndGet(read.fetchWaitTime());
    blocks.addAndGet(read.remoteBlocksFetched());
    bytes.addAndGet(read.remoteBytesRead());
  }

  public static void main(String[] args) {
    try (Scanner in = new Scanner(System.in)) {
      SparkSession spark = SparkSession.builder().appName("blocks").getOrCreate();
      while (in.hasNextInt()) System.out.println("answer: " + run(spark, in.nextInt(), in.nextInt(), in.nextLong()));
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  static String run(SparkSession spark, int maps, int partitions, long rows) throws Exception {
    Row want = digest(table(spark, rows, 1));
    spark.sparkContext().listenerBus().waitUntilEmpty();
    Job counted = new Job();
    spark.sparkContext().addSparkListener(counted);
    long start = System.nanoTime();
    Row got = digest(table(spark, rows, maps).repartition(partitions, col("id")));
    long elapsed = System.nanoTime() - start;
    spark.sparkContext().listenerBus().waitUntilEmpty();
    spark.sparkContext().removeSparkListener(counted);
    if (!got.equals(want)) throw new IllegalStateException("the shuffled rows give " + got + ", not " + want);
    if (counted.failures.get() > 0) throw new IllegalStateException(counted.failures + " tasks failed");
    return elapsed + " " + counted.waitMillis.get() * 1_000_000 + " " + counted.blocks + " " + counted.bytes;
  }

  static Dataset<Row> table(SparkSession spark, long rows, int maps) {
    return spark.range(0, rows, 1, maps).select(col("id"), expr("xxhash64(id) AS value"));
  }

  static Row digest(Dataset<Row> rows) {
    return rows.agg(expr("count(*)"), expr("bit_xor(xxhash64(id, value))")).collectAsList().get(0);
  }
}
