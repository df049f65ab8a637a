package org.apache.spark.shuffle.sluice;

import java.io.*;
import java.util.Arrays;
import java.util.zip.Checksum;
import org.apache.hadoop.util.DataChecksum;

/** The checksums that go with an upload: the CRC32C of each MiB of each partition. */
final class Checksums {
  private static final int PIECE_BYTES = 1 << 20;
  private static final int BUFFER_BYTES = 64 << 10;

  private Checksums() {}

  static int[] of(File data, long[] lengths) throws IOException {
    long pieces = Arrays.stream(lengths).map(length -> (length + PIECE_BYTES - 1) / PIECE_BYTES).sum();
    int[] sums = new int[Math.toIntExact(pieces)];
    // Spark's Hadoop library gives the JDK's fast CRC32C where there is one; Java 8 has none.
    Checksum crc = DataChecksum.newDataChecksum(DataChecksum.Type.CRC32C, PIECE_BYTES);
    byte[] buffer = new byte[BUFFER_BYTES];
    int next = 0;
    try (DataInputStream in = new DataInputStream(new BufferedInputStream(new FileInputStream(data), BUFFER_BYTES))) {
      for (long length : lengths) {
        for (long offset = 0; offset < length; offset += PIECE_BYTES) {
          crc.reset();
          for (long left = Math.min(PIECE_BYTES, length - offset); left > 0; left -= BUFFER_BYTES) {
            int size = (int) Math.min(left, BUFFER_BYTES);
            in.readFully(buffer, 0, size);
            crc.update(buffer, 0, size);
          }
          sums[next++] = (int) crc.getValue();
        }
      }
    }
    return sums;
  }
}
