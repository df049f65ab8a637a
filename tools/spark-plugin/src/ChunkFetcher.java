package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.util.*;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Fetches the blocks of one read as chunks, within a budget of bytes.
 *
 * <p>A block is in one place at a time: with the router, in a Gather, or in a Chunk. So it is
 * delivered once, however often it is requested. The network's threads only queue events; the
 * thread that reads handles them.
 */
final class ChunkFetcher {
  private static final Logger LOG = LoggerFactory.getLogger(ChunkFetcher.class);
  private static final int MAX_OPEN_GATHERS = 16;

  /** How often a waiting task looks for a retry that is due, and whether it was killed. */
  private static final long POLL_MILLIS = 100;

  /** A stream that has been open this long may have lost its connection merely by idling. */
  private static final long IDLE_NANOS = TimeUnit.SECONDS.toNanos(1);

  private final Settings settings;
  private final Connections connections;
  private final Router router;
  private final TaskContext context;
  private final ShuffleReadMetricsReporter metrics;
  private final long budget;
  private final BlockingQueue<Runnable> events = new LinkedBlockingQueue<>();
  private final Map<Call, Gather> unanswered = new HashMap<>();
  private final Queue<Gather> streams = new ArrayDeque<>(); // those with chunks left to request
  private final Set<Chunk> held = new HashSet<>(); // requested, and not yet released
  private final Queue<Chunk> arrived = new ArrayDeque<>();
  private long heldBytes;
  private int blocksLeft;
  private long uncountedWaitNanos;
  private boolean closed;

  ChunkFetcher(ReadPlan plan, long budget) {
    this.settings = plan.manager.settings;
    this.connections = plan.manager.connections;
    this.router = new Router(settings, plan.manager.nodes);
    this.context = plan.context;
    this.metrics = plan.metrics;
    this.budget = budget;
  }

  synchronized void start(List<Block> blocks) {
    blocksLeft = blocks.size();
    router.route(blocks);
    advance();
  }

  /** Returns the next chunk, or null once every block has been returned. Release it before taking another. */
  Chunk next() {
    long began = System.nanoTime();
    Runnable event = null;
    while (true) {
      synchronized (this) {
        if (blocksLeft == 0) {
          return null;
        }
        if (event != null && !closed) {
          event.run();
        }
        advance();
        if (!arrived.isEmpty()) {
          return deliver(arrived.remove(), began);
        }
      }
      context.killTaskIfInterrupted();
      event = SparkCompat.unchecked(() -> events.poll(POLL_MILLIS, TimeUnit.MILLISECONDS));
    }
  }

  /** Handles what has happened and sends what may be sent, without waiting for an answer. */
  synchronized void advance() {
    if (closed) {
      throw new IllegalStateException("the task has ended");
    }
    for (Runnable event = events.poll(); event != null; event = events.poll()) {
      event.run();
    }
    requestChunks();
    while (mayOpenGather()) {
      Gather gather = router.poll();
      if (gather == null) {
        break;
      }
      send(gather);
    }
  }

  synchronized void release(Chunk chunk) {
    if (held.remove(chunk)) {
      heldBytes -= chunk.size;
      chunk.release();
    }
  }

  /** Frees everything, here and on the nodes, when the task ends. */
  synchronized void close() {
    closed = true;
    held.forEach(Chunk::release);
    streams.forEach(Gather::abandon);
    unanswered.forEach((call, gather) -> call.answer.thenAccept(gather::discard));
  }

  /** A node has limited memory for the open streams of all tasks, so none is opened long before it can be read. */
  private boolean mayOpenGather() {
    long bytes = heldBytes
        + Stream.concat(unanswered.values().stream(), streams.stream()).mapToLong(gather -> gather.bytesLeft).sum();
    return bytes <= budget
        && unanswered.size() + streams.size() < Math.min(MAX_OPEN_GATHERS, settings.maxRequestsInFlight);
  }

  private void send(Gather gather) {
    gather.sentAt = System.nanoTime();
    try {
      gather.client = connections.shared(gather.node, true);
    } catch (IOException e) {
      gather.node.failed(gather.sentAt);
      retry(gather.blocks, gather.node, e);
      return;
    }
    Call call = Call.send(gather.client, gather.encode(settings));
    unanswered.put(call, gather);
    call.answer.whenComplete((answer, failure) -> {
      // The task may handle the event much later, which says nothing about the node.
      if (failure == null) {
        gather.node.answered();
      } else if (!(failure instanceof Call.Refused)) {
        gather.node.failed(gather.sentAt);
      }
      events.add(() -> onAnswer(call));
    });
  }

  private void onAnswer(Call call) {
    Gather gather = unanswered.remove(call);
    try {
      gather.decode(call.await());
    } catch (IOException e) {
      gather.node.gathers = null; // Another service may have taken its place.
      gather.abandon();
      retry(gather.blocks, gather.node, e);
      return;
    }
    if (!gather.chunks.isEmpty()) {
      streams.add(gather);
    }
    if (!gather.missing.isEmpty()) {
      router.failed(gather.missing, gather.node, new Call.Refused(gather.whyMissing));
    }
  }

  /** Takes the streams in turn. A chunk that exceeds the budget is requested when nothing else is held. */
  private void requestChunks() {
    while (!streams.isEmpty() && (held.isEmpty() || heldBytes + streams.peek().chunks.peek().size <= budget)) {
      Gather gather = streams.remove();
      if (!gather.client.isActive() && System.nanoTime() - gather.sentAt > IDLE_NANOS) {
        router.route(gather.abandon());
      } else if (!gather.client.isActive()) {
        retry(gather.abandon(), gather.node, new IOException("the connection to " + gather.node + " closed"));
      } else {
        Chunk chunk = gather.chunks.remove();
        gather.bytesLeft -= chunk.size;
        if (!gather.chunks.isEmpty()) {
          streams.add(gather);
        }
        request(chunk);
      }
    }
  }

  private void request(Chunk chunk) {
    held.add(chunk);
    heldBytes += chunk.size;
    chunk.outcome.thenAccept(failure -> {
      if (failure != null && !chunk.gather.client.isActive()) {
        chunk.gather.node.failed(chunk.requestedAt);
      }
      events.add(() -> onChunk(chunk, failure));
    });
    chunk.request(settings.maxBytesToMemory);
  }

  private void onChunk(Chunk chunk, IOException failure) {
    if (failure == null) {
      arrived.add(chunk);
    } else {
      release(chunk);
      retry(chunk.blocks, chunk.gather.node, failure);
    }
  }

  private void retry(List<Block> blocks, Node node, IOException cause) {
    LOG.info("Sluice node {} did not deliver {} blocks: {}", node, blocks.size(), cause.getMessage());
    router.failed(blocks, node, cause);
  }

  private Chunk deliver(Chunk chunk, long waitBegan) {
    blocksLeft -= chunk.blocks.size();
    metrics.incRemoteBlocksFetched(chunk.blocks.stream().mapToLong(block -> block.sparkBlocks).sum());
    metrics.incRemoteBytesRead(chunk.size);
    metrics.incRemoteBytesReadToDisk(chunk.isOnDisk() ? chunk.size : 0);
    metrics.incRemoteReqsDuration(TimeUnit.NANOSECONDS.toMillis(chunk.arrivedAt - chunk.requestedAt));
    uncountedWaitNanos += System.nanoTime() - waitBegan;
    metrics.incFetchWaitTime(uncountedWaitNanos / 1_000_000);
    uncountedWaitNanos %= 1_000_000;
    return chunk;
  }
}
