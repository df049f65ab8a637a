package org.apache.spark.shuffle.sluice;

import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.BaseShuffleHandle;
import org.apache.spark.shuffle.BlockStoreShuffleReader;
import org.apache.spark.shuffle.ShuffleHandle;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriter;
import org.apache.spark.shuffle.sort.SortShuffleManager;

/**
 * The value of spark.shuffle.manager: Spark's sort shuffle, with gathered reads and, in remote
 * mode, uploads. It is a subclass because Spark SQL copies every row for any other manager.
 */
public final class SluiceShuffleManager extends SortShuffleManager {
  final Settings settings;
  final Nodes nodes;
  final Connections connections;
  final Leases leases; // null on an executor

  /** Spark 3.5 calls this before there is a SparkEnv, so nothing here may use one. */
  public SluiceShuffleManager(SparkConf conf, boolean isDriver) {
    super(conf);
    settings = new Settings(conf);
    if (isDriver) {
      SettingsCheck.apply(conf, settings);
    }
    nodes = new Nodes(settings.nodes);
    connections = new Connections(conf);
    leases = isDriver ? new Leases(settings, nodes, connections) : null;
  }

  @Override
  public <K, V> ShuffleWriter<K, V> getWriter(
      ShuffleHandle handle, long mapId, TaskContext context, ShuffleWriteMetricsReporter metrics) {
    ShuffleWriter<K, V> stock = super.getWriter(handle, mapId, context, metrics);
    if (!settings.remote) {
      return stock;
    }
    Upload upload = new Upload(this, context, handle.shuffleId(), mapId);
    return new UploadingWriter<>(stock, upload, shuffleBlockResolver(), metrics);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <K, C> ShuffleReader<K, C> getReader(
      ShuffleHandle handle, int startMap, int endMap, int startPartition, int endPartition,
      TaskContext context, ShuffleReadMetricsReporter metrics) {
    BaseShuffleHandle<K, Object, C> shuffle = (BaseShuffleHandle<K, Object, C>) handle;
    boolean concatenate = settings.canConcatenate(shuffle.dependency().serializer());
    boolean merged = shuffle.dependency().isShuffleMergeFinalizedMarked();
    // Remote mode never uses the stock reader. That knows of one copy only, and does not retry
    // at a location that is not a live executor.
    if (!settings.remote && (!settings.serviceEnabled || !concatenate || merged)) {
      return super.getReader(handle, startMap, endMap, startPartition, endPartition, context, metrics);
    }
    ReadPlan plan = new ReadPlan(this, context, metrics, handle.shuffleId(), startPartition, endPartition, concatenate);
    plan.addMaps(startMap, endMap);
    if (plan.gathered.isEmpty()) {
      SparkEnv env = SparkEnv.get();
      return new BlockStoreShuffleReader<>(shuffle, SparkCompat.toScala(plan.stock.iterator()), context, metrics,
          env.serializerManager(), env.blockManager(), env.mapOutputTracker(), plan.batch);
    }
    return new GatheringReader<>(shuffle.dependency(), plan);
  }

  @Override
  public void stop() {
    connections.close();
    super.stop();
  }
}
