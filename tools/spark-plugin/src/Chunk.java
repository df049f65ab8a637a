package org.apache.spark.shuffle.sluice;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufInputStream;
import java.io.*;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.spark.SparkEnv;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.client.ChunkReceivedCallback;
import org.apache.spark.network.client.StreamCallback;
import org.apache.spark.network.util.JavaUtils;

/** Blocks that a node sends back to back, and the memory or file that receives them. */
final class Chunk implements ChunkReceivedCallback, StreamCallback {
  final Gather gather;
  final List<Block> blocks;
  final long size;

  /** Completes with null once all bytes are here, and else with the reason. */
  final CompletableFuture<IOException> outcome = new CompletableFuture<>();

  long requestedAt;
  long arrivedAt;

  private final int index;
  private ByteBuf memory;
  private File file;
  private FileChannel download;
  private boolean released;

  Chunk(Gather gather, int index, List<Block> range) {
    this.gather = gather;
    this.index = index;
    this.blocks = range.stream().filter(block -> block.length > 0).collect(Collectors.toList());
    this.size = blocks.stream().mapToLong(block -> block.length).sum();
  }

  /** Only a chunk of one block is ever large enough to go to disk. */
  void request(long maxBytesToMemory) {
    requestedAt = System.nanoTime();
    if (size <= maxBytesToMemory || blocks.size() > 1) {
      gather.client.fetchChunk(gather.streamId, index, this);
      return;
    }
    synchronized (this) {
      file = SparkEnv.get().blockManager().diskBlockManager().createTempLocalBlock()._2();
      download = SparkCompat.unchecked(() -> new FileOutputStream(file).getChannel());
    }
    gather.client.stream(gather.streamId + "_" + index, this);
  }

  boolean isOnDisk() {
    return file != null;
  }

  /** Opens the bytes of whole blocks. They stay readable until the chunk is released. */
  synchronized InputStream open(long offset, long length) throws IOException {
    if (released) {
      throw new IllegalStateException("the task has ended");
    }
    if (isOnDisk()) {
      return new BufferedInputStream(new FileInputStream(file), 64 << 10);
    }
    return new ByteBufInputStream(memory.slice(memory.readerIndex() + (int) offset, (int) length));
  }

  /** Frees what has arrived, and drops what arrives later. */
  synchronized void release() {
    if (released) {
      return;
    }
    released = true;
    if (memory != null) {
      memory.release();
    }
    if (download != null) {
      JavaUtils.closeQuietly(download);
      file.delete(); // If this fails, the file goes with the executor's directory.
    }
  }

  @Override
  public synchronized void onSuccess(int chunkIndex, ManagedBuffer buffer) {
    if (!released) {
      memory = (ByteBuf) SparkCompat.unchecked(buffer::convertToNetty); // takes a reference
      arrived(memory.readableBytes());
    }
  }

  @Override
  public void onFailure(int chunkIndex, Throwable cause) {
    // Even after a failure message the block is requested again: the answer then names the lost map.
    outcome.complete(new IOException(cause.toString(), cause));
  }

  @Override
  public synchronized void onData(String stream, ByteBuffer bytes) {
    try {
      while (!released && !outcome.isDone() && bytes.hasRemaining()) {
        download.write(bytes);
      }
    } catch (IOException e) {
      outcome.complete(e); // Throwing would close the connection under the other tasks.
    }
  }

  @Override
  public synchronized void onComplete(String stream) {
    arrived(file.length());
  }

  @Override
  public void onFailure(String stream, Throwable cause) {
    onFailure(index, cause);
  }

  private void arrived(long bytes) {
    arrivedAt = System.nanoTime();
    outcome.complete(bytes == size ? null : new IOException(gather.node + " sent " + bytes + " bytes of " + size));
  }
}
