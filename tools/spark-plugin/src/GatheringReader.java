package org.apache.spark.shuffle.sluice;

import static org.apache.spark.shuffle.sluice.Settings.SPARK;

import java.io.InputStream;
import org.apache.spark.Aggregator;
import org.apache.spark.InterruptibleIterator;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.storage.BlockId;
import org.apache.spark.storage.ShuffleBlockFetcherIterator;
import org.apache.spark.util.SystemClock;
import org.apache.spark.util.TaskCompletionListener;
import scala.Product2;
import scala.Tuple2;
import scala.collection.Iterator;

/** Reads what a plan lists, then combines and sorts the records as the shuffle asks. */
final class GatheringReader<K, C> implements ShuffleReader<K, C> {
  private final SluiceShuffleManager manager;
  private final ShuffleDependency<K, Object, C> shuffle;
  private final ReadPlan plan;
  private final TaskContext context;
  private final ShuffleReadMetricsReporter metrics;

  GatheringReader(
      SluiceShuffleManager manager, ShuffleDependency<K, Object, C> shuffle, ReadPlan plan,
      TaskContext context, ShuffleReadMetricsReporter metrics) {
    this.manager = manager;
    this.shuffle = shuffle;
    this.plan = plan;
    this.context = context;
    this.metrics = metrics;
  }

  @Override
  public Iterator<Product2<K, C>> read() {
    Iterator<Product2<K, C>> records = cast(new InterruptibleIterator<>(context, SparkCompat.toScala(fetch())));
    if (shuffle.aggregator().isEmpty() && shuffle.keyOrdering().isEmpty()) {
      return records;
    }
    if (shuffle.aggregator().isDefined()) {
      Aggregator<K, Object, C> aggregator = shuffle.aggregator().get();
      records = cast(shuffle.mapSideCombine()
          ? aggregator.combineCombinersByKey(records, context)
          : aggregator.combineValuesByKey(GatheringReader.<Product2<K, Object>>cast(records), context));
    }
    if (shuffle.keyOrdering().isDefined()) {
      records = SparkCompat.<K, C>sorter(context, shuffle.keyOrdering(), shuffle.serializer())
          .insertAllAndUpdateMetrics(records);
    }
    return new InterruptibleIterator<>(context, records);
  }

  private Records fetch() {
    // The two fetchers share the budget if both use the network.
    long budget = manager.settings.maxBytesInFlight / (plan.stockUsesNetwork ? 2 : 1);
    ChunkFetcher fetcher = new ChunkFetcher(manager, budget, context, metrics);
    context.addTaskCompletionListener((TaskCompletionListener) ended -> fetcher.close());
    fetcher.start(plan.gathered);
    Records records = new Records(plan.stock.isEmpty() ? null : stockFetcher(budget), fetcher, plan.concatenate,
        shuffle.serializer().newInstance(), context, metrics);
    context.addTaskCompletionListener((TaskCompletionListener) ended -> records.close());
    return records;
  }

  private Iterator<Tuple2<BlockId, InputStream>> stockFetcher(long budget) {
    SparkEnv env = SparkEnv.get();
    SparkConf conf = env.conf();
    return new ShuffleBlockFetcherIterator(
        context,
        env.blockManager().blockStoreClient(),
        env.blockManager(),
        env.mapOutputTracker(),
        SparkCompat.toScala(plan.stock.iterator()),
        (id, bytes) -> env.serializerManager().wrapStream(id, bytes),
        budget,
        manager.settings.maxRequestsInFlight,
        (Integer) conf.get(SPARK.REDUCER_MAX_BLOCKS_IN_FLIGHT_PER_ADDRESS()),
        manager.settings.maxBytesToMemory,
        (Integer) conf.get(SPARK.SHUFFLE_MAX_ATTEMPTS_ON_NETTY_OOM()),
        (Boolean) conf.get(SPARK.SHUFFLE_DETECT_CORRUPT()),
        (Boolean) conf.get(SPARK.SHUFFLE_DETECT_CORRUPT_MEMORY()),
        (Boolean) conf.get(SPARK.SHUFFLE_CHECKSUM_ENABLED()),
        conf.get(SPARK.SHUFFLE_CHECKSUM_ALGORITHM()),
        metrics,
        plan.batch,
        new SystemClock()).toCompletionIterator();
  }

  @SuppressWarnings("unchecked")
  private static <T> Iterator<T> cast(Iterator<?> records) {
    return (Iterator<T>) records;
  }
}
