package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.io.InputStream;
import java.util.List;
import org.apache.spark.SparkEnv;
import org.apache.spark.network.util.JavaUtils;
import org.apache.spark.storage.ShuffleBlockId;

/**
 * The decrypted and decompressed bytes of neighbouring blocks of a chunk. Damage ends in a
 * FetchFailed, because a deserializer would take some IOExceptions for the end of the stream.
 */
final class BlockStream extends InputStream {
  private final Chunk chunk;
  private final List<Block> blocks;
  private final InputStream raw;
  private InputStream decoded;
  private boolean sawEnd;
  private boolean closed;

  BlockStream(Chunk chunk, List<Block> blocks, long offset, long length) {
    this.chunk = chunk;
    this.blocks = blocks;
    this.raw = SparkCompat.unchecked(() -> chunk.open(offset, length));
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

  /** Closes the stream. It fails if the records ended before the bytes, which would drop blocks in silence. */
  void finish() {
    if (blocks.size() > 1 && (!sawEnd || unread() > 0)) {
      throw damaged(new IOException("the records end before the bytes do"));
    }
    close();
  }

  @Override
  public void close() {
    if (!closed) {
      closed = true;
      JavaUtils.closeQuietly(decoded == null ? raw : decoded);
    }
  }

  /** Several blocks are always in memory, where this is exact. */
  private int unread() {
    return SparkCompat.unchecked(raw::available);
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
    long start = 0; // Several blocks are always a whole chunk.
    for (Block block : blocks) {
      try (InputStream alone = decode(block, chunk.open(start, block.length))) {
        while (alone.read(scratch) >= 0) {
          // Only a failure is of interest.
        }
        if (start < chunk.size - unread()) {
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
