import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.spark.TaskFailedReason;
import org.apache.spark.executor.TaskMetrics;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerStageSubmitted;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.scheduler.TaskInfo;

/** What a step gave, and what Spark reported of its tasks. Only successful tasks add to the counts. */
public class Outcome {
  /** A map task that succeeded. Its id is also that of its output. */
  public record MapTask(long id, int partition, boolean speculative, long bytes) {}

  public String result = "";
  public String plan = "";
  public long remoteBytes, localBytes, writtenBytes, readRecords, writtenRecords;
  public int stageRetries;
  public final List<MapTask> maps = new CopyOnWriteArrayList<>();
  public final List<String> failures = new CopyOnWriteArrayList<>();

  class Listener extends SparkListener {
    @Override
    public void onStageSubmitted(SparkListenerStageSubmitted stage) {
      if (stage.stageInfo().attemptNumber() > 0) stageRetries++;
    }

    @Override
    public void onTaskEnd(SparkListenerTaskEnd task) {
      if (task.reason() instanceof TaskFailedReason reason) {
        failures.add(reason.toErrorString());
        return;
      }
      TaskInfo info = task.taskInfo();
      TaskMetrics metrics = task.taskMetrics();
      remoteBytes += metrics.shuffleReadMetrics().remoteBytesRead();
      localBytes += metrics.shuffleReadMetrics().localBytesRead();
      readRecords += metrics.shuffleReadMetrics().recordsRead();
      writtenBytes += metrics.shuffleWriteMetrics().bytesWritten();
      writtenRecords += metrics.shuffleWriteMetrics().recordsWritten();
      if (task.taskType().equals("ShuffleMapTask")) {
        maps.add(new MapTask(info.taskId(), info.partitionId(), info.speculative(), metrics.shuffleWriteMetrics().bytesWritten()));
      }
    }
  }
}
