package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Map;
import java.util.concurrent.*;
import java.util.stream.Collectors;
import org.apache.spark.util.ThreadUtils;

/**
 * Keeps the driver's lease on every node that it has ever known. Each renewal runs on a thread of
 * its own, so a dead node delays no other.
 */
final class Leases {
  private static final long TICK_MILLIS = 50;
  private static final long MIN_START_MILLIS = 15_000;
  private static final long END_SECONDS = 10;
  private static final ThreadFactory THREADS = ThreadUtils.namedThreadFactory("sluice-lease"); // daemons

  private final Settings settings;
  private final Nodes nodes;
  private final Connections connections;
  private final String credential; // or null
  private final Map<Node, Lease> leases = new ConcurrentHashMap<>();
  // Two threads, so that a slow name server does not hold up the renewals.
  private final ScheduledExecutorService timer = Executors.newScheduledThreadPool(2, THREADS);
  private final ExecutorService workers = Executors.newCachedThreadPool(THREADS);

  Leases(Settings settings, Nodes nodes, Connections connections) {
    this.settings = settings;
    this.nodes = nodes;
    this.connections = connections;
    this.credential = settings.clusterSecretFile == null ? null : readCredential(settings.clusterSecretFile);
  }

  /** In remote mode, fails unless enough nodes take uploads. */
  void start() {
    timer.scheduleWithFixedDelay(this::renewDue, 0, TICK_MILLIS, TimeUnit.MILLISECONDS);
    if (settings.remote) {
      nodes.listed().forEach(this::add);
      timer.scheduleWithFixedDelay(() -> nodes.listed().forEach(this::add), 1, 1, TimeUnit.SECONDS);
      awaitNodes();
    }
  }

  void add(Node node) {
    leases.computeIfAbsent(node, key -> new Lease(node, settings, connections, credential));
  }

  void removeShuffle(int shuffleId) {
    leases.values().forEach(lease -> lease.release(shuffleId));
  }

  /** Has the application's data deleted. A node that does not answer in time deletes it when the lease lapses. */
  void end() {
    synchronized (this) {
      if (workers.isShutdown()) {
        return;
      }
      timer.shutdownNow();
      leases.values().forEach(lease -> workers.execute(lease::end));
      workers.shutdown();
    }
    try {
      workers.awaitTermination(END_SECONDS, TimeUnit.SECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    workers.shutdownNow();
  }

  private synchronized void renewDue() {
    for (Lease lease : leases.values()) {
      if (!workers.isShutdown() && lease.claimIfDue()) {
        workers.execute(lease::renew);
      }
    }
  }

  /** Waits for the first answer of every node too, if it comes in time, so that all have the secret. */
  private void awaitNodes() {
    long began = System.nanoTime();
    long retryMillis = settings.maxRetries * settings.retryWaitMillis;
    while (true) {
      long waited = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - began);
      boolean heard = waited > MIN_START_MILLIS || leases.values().stream().allMatch(Lease::wasTried);
      long usable = leases.values().stream().filter(lease -> lease.problem == null).count();
      if (heard && usable >= settings.copies) {
        return;
      }
      if (heard && waited > retryMillis) {
        String problems = leases.values().stream().filter(lease -> lease.problem != null)
            .map(lease -> " (" + lease.node + ": " + lease.problem + ")").collect(Collectors.joining());
        throw Settings.refusal(Settings.NODES, settings.conf.get(Settings.NODES),
            "it resolves to " + leases.size() + " nodes, of which " + usable + " take uploads" + problems,
            "list at least " + settings.copies + " (" + Settings.COPIES + ") that run \"sluice serve --spark-uploads\"");
      }
      try {
        Thread.sleep(TICK_MILLIS);
      } catch (InterruptedException e) {
        throw SparkCompat.rethrow(e);
      }
    }
  }

  private static String readCredential(String path) {
    String remedy = "name a file on the driver that holds what the nodes' --spark-cluster-secret-file does";
    String text;
    try {
      text = new String(Files.readAllBytes(Paths.get(path)), StandardCharsets.UTF_8).replaceFirst("\r?\n\\z", "");
    } catch (IOException e) {
      throw Settings.refusal(Settings.CLUSTER_SECRET_FILE, path, "it cannot be read (" + e + ")", remedy);
    }
    if (text.isEmpty()) {
      throw Settings.refusal(Settings.CLUSTER_SECRET_FILE, path, "it is empty", remedy);
    }
    return text;
  }
}
