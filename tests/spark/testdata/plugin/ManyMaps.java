import java.util.Random;
import java.util.stream.IntStream;
import org.apache.spark.HashPartitioner;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** A shuffle in which one task reads a row of 8 KiB from each of many maps. */
class ManyMaps {
  /** Returns the number of rows that were read. */
  static String read(JavaSparkContext context, int maps) {
    return String.valueOf(context.parallelize(IntStream.range(0, maps).boxed().toList(), maps).mapToPair(map -> {
      byte[] row = new byte[8 << 10];
      new Random(map).nextBytes(row);
      return new Tuple2<>(map, row);
    }).partitionBy(new HashPartitioner(1)).count());
  }
}
