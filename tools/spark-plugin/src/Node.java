package org.apache.spark.shuffle.sluice;

import java.util.concurrent.TimeUnit;

/** The address of a service, and what this process has learnt of it. There is one instance for each address. */
final class Node {
  private static final long MIN_AVOID_NANOS = TimeUnit.SECONDS.toNanos(5);
  private static final long MAX_AVOID_NANOS = TimeUnit.MINUTES.toNanos(10);

  final String host; // an IPv6 address is in brackets
  final int port;

  /** Whether the service answers Gather, or null if that is not known. */
  volatile Boolean gathers;

  private volatile long avoidUntil = System.nanoTime();

  Node(String host, int port) {
    this.host = host;
    this.port = port;
  }

  /**
   * Notes the failure of a call that began at the given System.nanoTime. Other nodes are then
   * preferred for ten times as long as the call took, so one that hangs costs a small share of the time.
   */
  synchronized void failed(long began) {
    long now = System.nanoTime();
    long until = now + Math.max(MIN_AVOID_NANOS, Math.min(MAX_AVOID_NANOS, 10 * (now - began)));
    if (until - avoidUntil > 0) {
      avoidUntil = until;
    }
  }

  synchronized void answered() {
    avoidUntil = System.nanoTime();
  }

  boolean failedRecently() {
    return avoidUntil - System.nanoTime() > 0;
  }

  @Override
  public String toString() {
    return host + ":" + port;
  }
}
