package org.apache.spark.shuffle.sluice;

import static org.apache.spark.shuffle.sluice.Settings.SPARK;

import java.io.InputStream;
import java.util.Collections;
import org.apache.spark.Aggregator;
import org.apache.spark.InterruptibleIterator;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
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
  private final ShuffleDependency<K, Object, C> shuffle;
  private final ReadPlan plan;

  GatheringReader(ShuffleDependency<K, Object, C> shuffle, ReadPlan plan) {
    this.shuffle = shuffle;
    this.plan = plan;
  }

  @Override
  public Iterator<Product2<K, C>> read() {
    TaskContext context = plan.context;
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
    long budget = plan.manager.settings.maxBytesInFlight / (plan.stockUsesNetwork ? 2 : 1);
    ChunkFetcher fetcher = new ChunkFetcher(plan, budget);
    Records records = new Records(plan, stockFetcher(budget), fetcher, shuffle.serializer().newInstance());
    plan.context.addTaskCompletionListener((TaskCompletionListener) ended -> records.close());
    fetcher.start(plan.gathered);
    return records;
  }

  private Iterator<Tuple2<BlockId, InputStream>> stockFetcher(long budget) {
    if (plan.stock.isEmpty()) {
      return SparkCompat.toScala(Collections.emptyIterator());
    }
    SparkEnv env = SparkEnv.get();
    SparkConf conf = env.conf();
    return new ShuffleBlockFetcherIterator(
        plan.context, env.blockManager().blockStoreClient(), env.blockManager(), env.mapOutputTracker(),
        SparkCompat.toScala(plan.stock.iterator()), (id, bytes) -> env.serializerManager().wrapStream(id, bytes),
        budget, plan.manager.settings.maxRequestsInFlight,
        (Integer) conf.get(SPARK.REDUCER_MAX_BLOCKS_IN_FLIGHT_PER_ADDRESS()), plan.manager.settings.maxBytesToMemory,
        (Integer) conf.get(SPARK.SHUFFLE_MAX_ATTEMPTS_ON_NETTY_OOM()),
        (Boolean) conf.get(SPARK.SHUFFLE_DETECT_CORRUPT()), (Boolean) conf.get(SPARK.SHUFFLE_DETECT_CORRUPT_MEMORY()),
        (Boolean) conf.get(SPARK.SHUFFLE_CHECKSUM_ENABLED()), conf.get(SPARK.SHUFFLE_CHECKSUM_ALGORITHM()),
        plan.metrics, plan.batch, new SystemClock()).toCompletionIterator();
  }

  @SuppressWarnings("unchecked")
  private static <T> Iterator<T> cast(Iterator<?> records) {
    return (Iterator<T>) records;
  }
}
