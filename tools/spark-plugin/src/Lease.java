package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.spark.SparkEnv;
import org.apache.spark.network.client.TransportClient;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The driver's dealings with one node: it hands over the secret, renews the lease, and has data deleted. */
final class Lease {
  private static final Logger LOG = LoggerFactory.getLogger(Lease.class);

  /** However long the term, a node that lost its disk gets the secret again within this time. */
  private static final long MAX_RENEW_MILLIS = 10_000;
  private static final long RETRY_MILLIS = 1_000;
  private static final long NOT_OFFERED_MILLIS = 300_000;
  private static final String NO_ANSWER = "it has not answered";

  final Node node;

  /** Why the node could not be used at the last renewal, or null if it could. */
  volatile String problem = NO_ANSWER;

  private final Settings settings;
  private final Connections connections;
  private final String credential; // or null
  private final Queue<Integer> releasedShuffles = new ConcurrentLinkedQueue<>();
  private final AtomicBoolean renewing = new AtomicBoolean();
  private volatile long dueAt = System.nanoTime();
  private volatile boolean held; // the last renewal succeeded
  private Features features; // null until probed, and after a failure
  private long renewMillis = MAX_RENEW_MILLIS;
  private boolean ended;

  Lease(Node node, Settings settings, Connections connections, String credential) {
    this.node = node;
    this.settings = settings;
    this.connections = connections;
    this.credential = credential;
  }

  boolean wasTried() {
    return !NO_ANSWER.equals(problem);
  }

  /** The next renewal that reaches the node deletes the shuffle. */
  void release(int shuffleId) {
    releasedShuffles.add(shuffleId);
  }

  /** Returns true if a renewal is due and none is under way. The caller must then call renew. */
  boolean claimIfDue() {
    boolean due = System.nanoTime() - dueAt >= 0 || held && !releasedShuffles.isEmpty();
    return due && renewing.compareAndSet(false, true);
  }

  synchronized void renew() {
    long waitMillis = Math.min(RETRY_MILLIS, renewMillis);
    try {
      if (!ended) {
        waitMillis = exchange();
      }
    } catch (IOException e) {
      held = false;
      features = null;
      report(String.valueOf(e.getMessage()));
    } finally {
      dueAt = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(waitMillis);
      renewing.set(false);
    }
  }

  /** Deletes all that the node has of this attempt of the application. */
  synchronized void end() {
    ended = true;
    if (features != null && !features.has(Features.LEASES)) {
      return;
    }
    try {
      Call.send(connections.shared(node, false), new Message(Message.END_APP, settings)).await();
    } catch (IOException e) {
      LOG.warn("Sluice node {} keeps the application's data until the lease ends: {}", node, e.getMessage());
    }
  }

  /** Returns the time until the next renewal. */
  private long exchange() throws IOException {
    if (!held && credential != null) {
      sendSecret();
    }
    TransportClient client = connections.shared(node, false);
    if (!held) {
      features = Features.probe(client);
    }
    if (features.has(Features.LEASES)) {
      Call.send(client, new Message(Message.LEASE, settings)).await();
      held = true;
      while (!releasedShuffles.isEmpty()) {
        Call.send(client, new Message(Message.REMOVE_SHUFFLE, settings).int32(releasedShuffles.peek())).await();
        releasedShuffles.remove();
      }
    }
    report(settings.remote && !features.has(Features.UPLOADS) ? "it was not started with --spark-uploads" : null);
    if (held) {
      renewMillis = Math.min(features.leaseMillis / 4, MAX_RENEW_MILLIS);
      return renewMillis;
    }
    // A listed node may be restarted with uploads on, and must then have its lease before that lapses.
    return settings.remote ? RETRY_MILLIS : NOT_OFFERED_MILLIS;
  }

  private void sendSecret() throws IOException {
    String secret = SparkEnv.get().securityManager().getSecretKey();
    try (TransportClient client = connections.asCluster(node, credential)) {
      Call.send(client, new Message(Message.SET_SECRET, settings).string(secret)).await();
    } catch (IOException e) {
      throw new IOException("it did not take the application's secret (" + Settings.CLUSTER_SECRET_FILE
          + " must match its --spark-cluster-secret-file): " + e.getMessage(), e);
    }
  }

  /** Logs once for each outage. */
  private void report(String newProblem) {
    if (newProblem != null && (problem == null || !wasTried())) {
      LOG.warn("No lease on the shuffle service at {}: {}", node, newProblem);
    }
    problem = newProblem;
  }
}
