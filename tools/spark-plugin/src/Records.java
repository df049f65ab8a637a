package org.apache.spark.shuffle.sluice;

import java.io.InputStream;
import java.util.List;
import java.util.NoSuchElementException;
import org.apache.spark.TaskContext;
import org.apache.spark.serializer.SerializerInstance;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.storage.BlockId;
import scala.Tuple2;
import scala.collection.Iterator;

/** The records of one read: first those that Spark's fetcher brings, then the gathered ones. */
final class Records implements java.util.Iterator<Tuple2<Object, Object>> {
  private final ChunkFetcher fetcher;
  private final boolean concatenate;
  private final TaskContext context;
  private final ShuffleReadMetricsReporter metrics;
  // These two are dropped after the last record: a task may do thousands of reads, and keeps each until it ends.
  private Iterator<Tuple2<BlockId, InputStream>> stock;
  private SerializerInstance serializer;
  private Iterator<Tuple2<Object, Object>> current;
  private BlockStream stream;
  private Chunk chunk;
  private int nextBlock;
  private long nextOffset;

  Records(ReadPlan plan, Iterator<Tuple2<BlockId, InputStream>> stock, ChunkFetcher fetcher,
      SerializerInstance serializer) {
    this.concatenate = plan.concatenate;
    this.context = plan.context;
    this.metrics = plan.metrics;
    this.stock = stock;
    this.fetcher = fetcher;
    this.serializer = serializer;
  }

  @Override
  public boolean hasNext() {
    while (current == null || !current.hasNext()) {
      if (serializer == null) {
        return false;
      }
      InputStream bytes = nextStream();
      if (bytes == null) {
        stock = null;
        serializer = null;
        current = null;
        context.taskMetrics().mergeShuffleReadMetrics();
      } else {
        current = serializer.deserializeStream(bytes).asKeyValueIterator();
      }
    }
    return true;
  }

  @Override
  public Tuple2<Object, Object> next() {
    if (!hasNext()) {
      throw new NoSuchElementException();
    }
    metrics.incRecordsRead(1);
    return current.next();
  }

  /** Frees what the task did not read. */
  void close() {
    if (stream != null) {
      stream.close();
    }
    fetcher.close();
  }

  private InputStream nextStream() {
    if (stock.hasNext()) {
      fetcher.advance();
      return stock.next()._2();
    }
    if (stream != null) {
      stream.finish();
      stream = null;
    }
    if (chunk != null && nextBlock == chunk.blocks.size()) {
      fetcher.release(chunk);
      chunk = null;
    }
    if (chunk == null) {
      chunk = fetcher.next();
      nextBlock = 0;
      nextOffset = 0;
    }
    if (chunk == null) {
      return null;
    }
    List<Block> blocks = concatenate ? chunk.blocks : chunk.blocks.subList(nextBlock, nextBlock + 1);
    long length = concatenate ? chunk.size : blocks.get(0).length;
    stream = new BlockStream(chunk, blocks, nextOffset, length);
    nextBlock += blocks.size();
    nextOffset += length;
    return stream;
  }
}
