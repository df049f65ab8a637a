package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.shuffle.IndexShuffleBlockResolver;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriter;
import scala.Option;
import scala.Product2;
import scala.collection.Iterator;

/** Lets Spark write a map output, then moves it to the nodes. No file of it outlives the task. */
final class UploadingWriter<K, V> extends ShuffleWriter<K, V> {
  private final ShuffleWriter<K, V> stock;
  private final Upload upload;
  private final IndexShuffleBlockResolver files;
  private final ShuffleWriteMetricsReporter metrics;
  private boolean stopped;

  UploadingWriter(
      ShuffleWriter<K, V> stock, Upload upload, IndexShuffleBlockResolver files, ShuffleWriteMetricsReporter metrics) {
    this.stock = stock;
    this.upload = upload;
    this.files = files;
    this.metrics = metrics;
  }

  @Override
  public void write(Iterator<Product2<K, V>> records) throws IOException {
    stock.write(records);
  }

  @Override
  public long[] getPartitionLengths() {
    return stock.getPartitionLengths();
  }

  /** If this throws, Spark calls it once more, with false. */
  @Override
  public Option<MapStatus> stop(boolean success) {
    if (stopped) {
      return Option.empty();
    }
    stopped = true;
    try {
      Option<MapStatus> status = stock.stop(success);
      if (success && status.isDefined()) {
        long began = System.nanoTime();
        status.get().updateLocation(upload.run(files.getDataFile(upload.shuffleId, upload.mapId), getPartitionLengths()));
        metrics.incWriteTime(System.nanoTime() - began);
      }
      return status;
    } catch (IOException | InterruptedException e) {
      throw SparkCompat.rethrow(e);
    } finally {
      files.removeDataByMap(upload.shuffleId, upload.mapId);
    }
  }
}
