import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Random;
import java.util.UUID;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.HashPartitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SimpleFutureAction;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.util.TaskCompletionListener;
import scala.Tuple2;

/** A shuffle that is written in one step and read in others, so that faults can come in between. */
class KeptShuffle {
  static final int MAPS = 12, PARTITIONS = 4, ROWS_PER_MAP = 64, ROW_BYTES = 8 << 10;

  final JavaPairRDD<Integer, byte[]> shuffled;
  private final Path gate;
  private final SimpleFutureAction<?> mapStage;

  /**
   * Runs the map stage. With the quirk "pause" it returns when the first half of the maps are done,
   * and the others wait for await. With "straggle" each attempt of a map writes other bytes, and the
   * first attempt of map 0 hangs after it has committed its output.
   */
  KeptShuffle(JavaSparkContext context, Path scratch, String quirk, Outcome outcome) throws Exception {
    gate = Files.createTempDirectory(scratch, "gate").resolve("open");
    String gateName = gate.toString();
    shuffled = context.parallelize(IntStream.range(0, MAPS).boxed().toList(), MAPS)
        .flatMapToPair(map -> compute(map, quirk, gateName))
        .partitionBy(new HashPartitioner(PARTITIONS));
    ShuffleDependency<?, ?, ?> dependency = (ShuffleDependency<?, ?, ?>) shuffled.rdd().dependencies().head();
    outcome.result = Integer.toString(dependency.shuffleId());
    mapStage = context.sc().submitMapStage(dependency);
    if (quirk.equals("pause")) {
      Driver.until("half of the maps are done", () -> mapStage.isCompleted() || outcome.maps.size() == MAPS / 2);
    } else {
      await();
    }
  }

  void await() throws Exception {
    Files.createFile(gate);
    Driver.until("the map stage ends", mapStage::isCompleted);
    mapStage.value().get().get(); // throws if it failed
  }

  private static Iterator<Tuple2<Integer, byte[]>> compute(int map, String quirk, String gate) throws Exception {
    TaskContext task = TaskContext.get();
    if (quirk.equals("pause") && map >= MAPS / 2) Driver.until("the gate opens", () -> Files.exists(Path.of(gate)));
    if (quirk.equals("straggle") && map == 0 && task.attemptNumber() == 0) {
      task.addTaskCompletionListener((TaskCompletionListener) KeptShuffle::hangUntilKilled);
    }
    long seed = quirk.equals("straggle") ? task.taskAttemptId() : map;
    Random random = new Random(seed);
    List<Tuple2<Integer, byte[]>> rows = new ArrayList<>();
    for (int i = 0; i < ROWS_PER_MAP; i++) {
      byte[] value = new byte[ROW_BYTES + random.nextInt(100)];
      random.nextBytes(value);
      ByteBuffer.wrap(value).putLong(seed);
      rows.add(new Tuple2<>(map * ROWS_PER_MAP + i, value));
    }
    return rows.iterator();
  }

  private static void hangUntilKilled(TaskContext task) {
    try {
      Driver.until("the task is killed", task::isInterrupted);
    } catch (Exception interrupted) {
      // Killing a task interrupts its thread.
    }
  }

  String digest() {
    return Queries.digest(shuffled.map(row -> row._1() + " " + UUID.nameUUIDFromBytes(row._2())).collect().stream().sorted().toList());
  }

  /** Returns, as JSON, how many of the rows that reducers get were written by each task. */
  String attempts() throws Exception {
    List<Long> writers = shuffled.map(row -> ByteBuffer.wrap(row._2()).getLong()).collect();
    return new ObjectMapper().writeValueAsString(writers.stream().collect(Collectors.groupingBy(task -> task, Collectors.counting())));
  }
}
