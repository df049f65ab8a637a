package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.nio.ByteBuffer;
import org.apache.spark.network.client.TransportClient;

/** What a service offers: its answer to Probe. */
final class Features {
  static final int GATHER = 1;
  static final int UPLOADS = 2;
  static final int LEASES = 4;
  static final int SECRETS = 8;

  private final int bits;
  final long leaseMillis;

  private Features(int bits, long leaseMillis) {
    this.bits = bits;
    this.leaseMillis = leaseMillis;
  }

  /** A service that is not Sluice, or is an older one, refuses the question and so offers nothing. */
  static Features probe(TransportClient client) throws IOException, InterruptedException {
    ByteBuffer answer;
    try {
      answer = Call.send(client, new Message(Message.PROBE)).await();
    } catch (Call.Refused e) {
      return new Features(0, 0);
    }
    if (answer.remaining() < 1 + Integer.BYTES + Long.BYTES || answer.get() != Message.FEATURES) {
      return new Features(0, 0);
    }
    return new Features(answer.getInt(), answer.getLong());
  }

  boolean has(int feature) {
    return (bits & feature) != 0;
  }
}
