package org.apache.spark.shuffle.sluice;

import java.util.List;
import org.apache.spark.shuffle.FetchFailedException;
import org.apache.spark.storage.BlockManagerId;

/** What a task reads of one map output in one piece: a partition, or a range of them. */
final class Block {
  final BlockManagerId location;
  final List<Node> holders;
  final int shuffleId;
  final long mapId;
  final int mapIndex;
  final int startPartition;
  final int endPartition;

  /** How many blocks Spark's own reader would count for this. */
  int sparkBlocks = 1;

  /** The size that the driver reported, which may be far off. */
  long estimate;

  /** The exact size, from the node's latest answer. */
  long length;

  Block(BlockManagerId location, List<Node> holders, int shuffleId, long mapId, int mapIndex, int start, int end) {
    this.location = location;
    this.holders = holders;
    this.shuffleId = shuffleId;
    this.mapId = mapId;
    this.mapIndex = mapIndex;
    this.startPartition = start;
    this.endPartition = end;
  }

  /** Fails the task so that the driver runs this map again, with the others of its location. */
  RuntimeException fetchFailed(String reason, Throwable cause) {
    String message = "Cannot read map " + mapId + " of shuffle " + shuffleId + " from " + holders + ": " + reason;
    throw SparkCompat.rethrow(
        new FetchFailedException(location, shuffleId, mapId, mapIndex, startPartition, message, cause));
  }
}
