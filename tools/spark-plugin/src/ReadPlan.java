package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.util.*;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.apache.spark.storage.BlockId;
import org.apache.spark.storage.BlockManager;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.FallbackStorage$;
import org.apache.spark.storage.ShuffleBlockId;
import scala.Tuple2;
import scala.Tuple3;
import scala.collection.Iterator;
import scala.collection.Seq;

/** Sorts what a task reads into the blocks to gather and those to leave to Spark's own fetcher. */
final class ReadPlan {
  /** From this mean size, reading blocks from this machine's disk is cheaper than gathering them. */
  private static final long READ_FROM_DISK_BYTES = 32 << 10;

  final List<Block> gathered = new ArrayList<>();
  final List<Tuple2<BlockManagerId, Seq<Tuple3<BlockId, Object, Object>>>> stock = new ArrayList<>();
  final SluiceShuffleManager manager;
  final TaskContext context;
  final ShuffleReadMetricsReporter metrics;
  final boolean concatenate; // whether blocks can be read back to back as one stream
  final boolean batch; // whether Spark would fetch a map's partitions as one block
  boolean stockUsesNetwork;

  private final int shuffleId;
  private final int startPartition;
  private final int endPartition;
  private final BitSet plannedMaps = new BitSet();

  ReadPlan(SluiceShuffleManager manager, TaskContext context, ShuffleReadMetricsReporter metrics,
      int shuffleId, int start, int end, boolean concatenate) {
    this.manager = manager;
    this.context = context;
    this.metrics = metrics;
    this.shuffleId = shuffleId;
    this.startPartition = start;
    this.endPartition = end;
    this.concatenate = concatenate;
    this.batch = concatenate && SortShuffleManager.canUseBatchFetch(start, end, context);
  }

  /** Adds the blocks of these maps that are not empty. A block is a tuple of id, estimated size and map index. */
  void addMaps(int startMap, int endMap) {
    BlockManager local = SparkEnv.get().blockManager();
    Iterator<Tuple2<BlockManagerId, Seq<Tuple3<BlockId, Object, Object>>>> locations = SparkEnv.get()
        .mapOutputTracker().getMapSizesByExecutorId(shuffleId, startMap, endMap, startPartition, endPartition);
    while (locations.hasNext()) {
      Tuple2<BlockManagerId, Seq<Tuple3<BlockId, Object, Object>>> entry = locations.next();
      BlockManagerId location = entry._1();
      if (Locations.isUploaded(location)) {
        gather(location, Locations.holders(location, manager.nodes), entry._2());
        continue;
      }
      if (location.equals(FallbackStorage$.MODULE$.FALLBACK_BLOCK_MANAGER_ID())) {
        stock.add(entry); // Its host is made up, and must not be probed.
        continue;
      }
      boolean onDisk = location.executorId().equals(local.blockManagerId().executorId())
          || local.hostLocalDirManager().isDefined() && location.host().equals(local.blockManagerId().host());
      Node service = manager.nodes.at(location.host(), location.port());
      // With a local master the driver runs the tasks, and it never registers with a service.
      if (location.isDriver() || onDisk && areLarge(entry._2()) || !gathers(service)) {
        stock.add(entry);
        stockUsesNetwork |= !onDisk;
      } else {
        gather(location, Collections.singletonList(service), entry._2());
      }
    }
  }

  private void gather(BlockManagerId location, List<Node> holders, Seq<Tuple3<BlockId, Object, Object>> blocks) {
    Block last = null;
    for (Iterator<Tuple3<BlockId, Object, Object>> each = blocks.iterator(); each.hasNext(); ) {
      Tuple3<BlockId, Object, Object> block = each.next();
      ShuffleBlockId id = (ShuffleBlockId) block._1();
      int mapIndex = (Integer) block._3();
      if (!concatenate) {
        gathered.add(new Block(location, holders, shuffleId, id.mapId(), mapIndex, id.reduceId(), id.reduceId() + 1));
      } else if (last != null && last.mapIndex == mapIndex) {
        last.sparkBlocks += batch ? 0 : 1;
      } else if (plannedMaps.get(mapIndex)) {
        throw new IllegalStateException("Spark listed the blocks of map " + id.mapId() + " apart from each other");
      } else {
        plannedMaps.set(mapIndex);
        last = new Block(location, holders, shuffleId, id.mapId(), mapIndex, startPartition, endPartition);
        gathered.add(last);
      }
      gathered.get(gathered.size() - 1).estimate += (Long) block._2();
    }
  }

  /** In a batch, the partitions of a map count as one block. */
  private boolean areLarge(Seq<Tuple3<BlockId, Object, Object>> blocks) {
    long bytes = 0;
    long count = 0;
    Object lastMap = null;
    for (Iterator<Tuple3<BlockId, Object, Object>> each = blocks.iterator(); each.hasNext(); ) {
      Tuple3<BlockId, Object, Object> block = each.next();
      bytes += (Long) block._2();
      count += batch && block._3().equals(lastMap) ? 0 : 1;
      lastMap = block._3();
    }
    return bytes >= count * READ_FROM_DISK_BYTES;
  }

  /** A service that cannot be asked now is left to Spark's fetcher, which retries. */
  private boolean gathers(Node service) {
    if (service.gathers == null && !service.failedRecently()) {
      long began = System.nanoTime();
      try {
        service.gathers = Features.probe(manager.connections.shared(service, true)).has(Features.GATHER);
      } catch (IOException e) {
        service.failed(began);
      }
    }
    return Boolean.TRUE.equals(service.gathers);
  }
}
