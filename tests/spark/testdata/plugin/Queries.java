import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.stream.IntStream;
import org.apache.spark.HashPartitioner;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import scala.Tuple2;

/** Jobs whose result is a digest of all their rows. */
record Queries(SparkSession spark, Outcome outcome) {
  void run(String name) {
    switch (name) {
      case "join" -> sql(24, "64m", """
          SELECT a.id % 13, sum(a.id * b.id), count(*) FROM range(0, 60000, 1, 6) a
          JOIN range(0, 2991, 1, 4) b ON a.id % 997 = b.id % 997 GROUP BY 1""");
      case "skew" -> sql(8, "32k", """
          SELECT a.id, a.v, b.id FROM (SELECT id, xxhash64(id) v, if(id % 4 = 0, id % 500, 7) k FROM range(0, 40000, 1, 6)) a
          JOIN range(0, 500, 1, 2) b ON a.k = b.id""");
      case "aggregate" -> sql(8, "16k", """
          SELECT id % 5003, count(DISTINCT id % 7), max(xxhash64(id)) FROM range(0, 50000, 1, 6) GROUP BY 1""");
      case "wide-sql" -> sql(2100, "256k", "SELECT id % 9001, sum(id) FROM range(0, 30000, 1, 3) GROUP BY 1");
      case "wide-rdd" -> unordered(pairs(3, 1000).partitionBy(new HashPartitioner(2100)).coalesce(2).collect());
      case "reduce" -> unordered(pairs(6, 3000).mapToPair(p -> new Tuple2<>(p._1() % 1009, p._2())).reduceByKey(Long::sum, 4).collect());
      case "sort" -> outcome.result = digest(pairs(6, 3000).sortByKey(true, 4).collect().stream().map(Object::toString).toList());
      case "empty-maps" -> unordered(pairs(6, 500).filter(p -> p._2() / 500 % 3 == 1).partitionBy(new HashPartitioner(4)).collect());
      case "empty-shuffle" -> unordered(pairs(3, 0).partitionBy(new HashPartitioner(2)).collect());
      default -> throw new IllegalArgumentException("there is no query " + name);
    }
  }

  private void sql(int partitions, String coalescedSize, String text) {
    spark.conf().set("spark.sql.shuffle.partitions", partitions);
    spark.conf().set("spark.sql.adaptive.advisoryPartitionSizeInBytes", coalescedSize);
    spark.conf().set("spark.sql.adaptive.coalescePartitions.minPartitionSize", "1k");
    spark.conf().set("spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes", "64k");
    spark.conf().set("spark.sql.autoBroadcastJoinThreshold", -1);
    Dataset<Row> query = spark.sql(text);
    unordered(query.collectAsList());
    outcome.plan = query.queryExecution().executedPlan().toString();
  }

  /** Returns pairs with distinct keys in no order, whose values count up from 0. */
  private JavaPairRDD<Long, Long> pairs(int maps, int rowsPerMap) {
    JavaSparkContext context = JavaSparkContext.fromSparkContext(spark.sparkContext());
    return context.parallelize(IntStream.range(0, maps).boxed().toList(), maps).flatMapToPair(map -> {
      List<Tuple2<Long, Long>> rows = new ArrayList<>();
      for (long i = map * rowsPerMap; i < (map + 1) * rowsPerMap; i++) rows.add(new Tuple2<>(i * 7919 % 30011, i));
      return rows.iterator();
    });
  }

  private void unordered(List<?> rows) {
    outcome.result = digest(rows.stream().map(Object::toString).sorted().toList());
  }

  static String digest(List<String> rows) {
    return rows.size() + " rows, " + UUID.nameUUIDFromBytes(String.join("\n", rows).getBytes(StandardCharsets.UTF_8));
  }
}
