package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.io.InputStream;
import java.util.List;
import org.apache.spark.SparkEnv;
import org.apache.spark.storage.ShuffleBlockId;

/**
 * The decrypted and decompressed bytes of neighbouring blocks of a chunk. Damage ends in a
 * FetchFailed, because a deserializer would take some IOExceptions for the end of the stream.
 */
final class BlockStream extends InputStream {
  private final Chunk chunk;
  private final List<Block> blocks;
  private final long offset;
  private final InputStream raw;
  private InputStream decoded;
  private boolean sawEnd;
  private boolean closed;

  BlockStream(Chunk chunk, List<Block> blocks, long offset, long length) {
    this.chunk = chunk;
    this.blocks = blocks;
    this.offset = offset;
    try {
      raw = chunk.open(offset, length);
    } catch (IOException e) {
      throw SparkCompat.rethrow(e);
    }
  }

  @Override
  public int read() {
    try {
      return noteEnd(decoded().read());
    } catch (IOException e) {
      throw damaged(e);
    }
  }

  @Override
  public int read(byte[] into, int start, int length) {
    try {
      return noteEnd(decoded().read(into, start, length));
    } catch (IOException e) {
      throw damaged(e);
    }
  }

  /** Fails if the records ended before the bytes did, which would drop the later blocks in silence. */
  void requireAllRead() throws IOException {
    if (blocks.size() > 1 && (!sawEnd || raw.available() > 0)) {
      throw damaged(new IOException("the records end before the bytes do"));
    }
  }

  @Override
  public void close() throws IOException {
    if (!closed) {
      closed = true;
      (decoded == null ? raw : decoded).close();
    }
  }

  private InputStream decoded() throws IOException {
    if (decoded == null) {
      decoded = decode(blocks.get(0), raw);
    }
    return decoded;
  }

  private int noteEnd(int result) {
    sawEnd |= result < 0;
    return result;
  }

  /** Codecs read headers here, so it throws an IOException although Scala declares none. */
  private static InputStream decode(Block block, InputStream bytes) throws IOException {
    ShuffleBlockId id = new ShuffleBlockId(block.shuffleId, block.mapId, block.startPartition);
    return SparkEnv.get().serializerManager().wrapStream(id, bytes);
  }

  private RuntimeException damaged(IOException cause) {
    throw findDamagedBlock().fetchFailed("its bytes from " + chunk.gather.node + " are damaged: " + cause, cause);
  }

  /**
   * The blocks may be of different executors, and blaming the wrong one would repair nothing. A
   * codec reads ahead, so each block is decoded alone. If all pass, the one last read is blamed.
   */
  private Block findDamagedBlock() {
    if (blocks.size() == 1) {
      return blocks.get(0);
    }
    byte[] scratch = new byte[8 << 10];
    Block lastRead = blocks.get(0);
    long start = offset;
    for (Block block : blocks) {
      try (InputStream alone = decode(block, chunk.open(start, block.length))) {
        while (alone.read(scratch) >= 0) {
          // Only a failure is of interest.
        }
        if (start < chunk.size - raw.available()) {
          lastRead = block;
        }
      } catch (IOException e) {
        return block;
      }
      start += block.length;
    }
    return lastRead;
  }
}
