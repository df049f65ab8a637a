package org.apache.spark.shuffle.sluice;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** Builds one of the requests of docs/protocol-spark.md. */
final class Message {
  static final int PROBE = 0x60;
  static final int FEATURES = 0x61;
  static final int GATHER = 0x62;
  static final int GATHERED = 0x63;
  static final int CLOSE_STREAM = 0x64;
  static final int UPLOAD = 0x65;
  static final int LEASE = 0x66;
  static final int REMOVE_SHUFFLE = 0x67;
  static final int END_APP = 0x68;
  static final int SET_SECRET = 0x69;

  private ByteBuffer bytes = ByteBuffer.allocate(256);

  Message(int kind) {
    bytes.put((byte) kind);
  }

  /** Starts a request about this attempt of the application. */
  Message(int kind, Settings settings) {
    this(kind);
    string(settings.app()).int64(settings.attempt());
  }

  Message int32(int value) {
    reserve(Integer.BYTES).putInt(value);
    return this;
  }

  Message int64(long value) {
    reserve(Long.BYTES).putLong(value);
    return this;
  }

  Message string(String value) {
    byte[] encoded = value.getBytes(StandardCharsets.UTF_8);
    int32(encoded.length);
    reserve(encoded.length).put(encoded);
    return this;
  }

  /** Returns a new view of the request, for one send. */
  ByteBuffer buffer() {
    return ByteBuffer.wrap(bytes.array(), 0, bytes.position());
  }

  private ByteBuffer reserve(int size) {
    if (bytes.remaining() < size) {
      bytes = ByteBuffer.allocate(2 * (bytes.position() + size)).put(buffer());
    }
    return bytes;
  }
}
