import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import org.apache.spark.HashPartitioner;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.network.util.NettyUtils;
import scala.Tuple2;

/** Reads one partition of 64 MiB, in an application whose tasks run in this JVM. */
class Backlog {
  static final int MAPS = 16, ROWS_PER_MAP = 512;

  /** Returns the number of rows, and how many bytes Spark's pool of network buffers grew by. */
  static String read(JavaSparkContext context) {
    JavaPairRDD<Integer, byte[]> shuffled = context.parallelize(Collections.nCopies(MAPS, 0), MAPS).flatMapToPair(map -> {
      List<Tuple2<Integer, byte[]>> rows = new ArrayList<>();
      for (int i = 0; i < ROWS_PER_MAP; i++) {
        byte[] value = new byte[8 << 10];
        new Random(i).nextBytes(value);
        rows.add(new Tuple2<>(i, value));
      }
      return rows.iterator();
    }).partitionBy(new HashPartitioner(1));
    long before = pooledBytes();
    // Each of these tasks ends with a chunk in hand and others still to come.
    for (int i = 0; i < 16; i++) shuffled.keys().take(1);
    long peak = shuffled.map(row -> pooledBytes()).reduce(Math::max);
    return shuffled.count() + " " + (peak - before);
  }

  private static long pooledBytes() {
    var pool = NettyUtils.getSharedPooledByteBufAllocator(true, false).metric();
    return pool.usedDirectMemory() + pool.usedHeapMemory();
  }
}
