package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import org.apache.spark.network.client.TransportClient;

/** What a service offers: its answer to Probe. */
final class Features {
  static final int GATHER = 1;
  static final int UPLOADS = 2;
  static final int LEASES = 4;

  private final int bits;
  final long leaseMillis;

  private Features(int bits, long leaseMillis) {
    this.bits = bits;
    this.leaseMillis = leaseMillis;
  }

  /** A service that is not Sluice, or is an older one, refuses the question and so offers nothing. */
  static Features probe(TransportClient client) throws IOException {
    try {
      ByteBuffer answer = Call.send(client, new Message(Message.PROBE)).await();
      return answer.get() == Message.FEATURES ? new Features(answer.getInt(), answer.getLong()) : new Features(0, 0);
    } catch (Call.Refused | BufferUnderflowException e) {
      return new Features(0, 0);
    }
  }

  boolean has(int feature) {
    return (bits & feature) != 0;
  }
}
