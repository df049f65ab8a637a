package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.util.*;
import java.util.concurrent.TimeUnit;

/** Decides which node to ask for each block of a task, when to ask again, and when to give up. */
final class Router {
  /** Keeps a request, and what the node holds for it, small. */
  private static final int MAX_BLOCKS_IN_REQUEST = 8192;

  /** The failures of one block. A round tries each possible node once; between rounds there is a wait. */
  private static final class History {
    final Set<Node> lacking = new HashSet<>();
    final Set<Node> failedInRound = new HashSet<>();
    int rounds;
    IOException cause; // the latest, of a node that should have the block
  }

  private final Settings settings;
  private final Nodes nodes;
  private final long requestBytes; // a request takes no further block once it has so many
  private final Map<Block, History> histories = new HashMap<>();
  private final Queue<Gather> ready = new ArrayDeque<>();
  private final Queue<Gather> delayed = new ArrayDeque<>(); // in order of time, as all wait equally long

  Router(Settings settings, Nodes nodes) {
    this.settings = settings;
    this.nodes = nodes;
    this.requestBytes = settings.maxBytesInFlight / 5; // as in Spark, so that five nodes can send at once
  }

  /** Returns a request that may be sent now, or null. */
  Gather poll() {
    Gather next = delayed.peek();
    return next != null && System.nanoTime() - next.notBefore >= 0 ? delayed.poll() : ready.poll();
  }

  /** Queues requests for the blocks. It throws a FetchFailed if one has no node left to ask. */
  void route(List<Block> blocks) {
    long now = System.nanoTime();
    long later = now + TimeUnit.MILLISECONDS.toNanos(settings.retryWaitMillis);
    Map<List<Object>, Gather> filling = new HashMap<>();
    List<Gather> requests = new ArrayList<>();
    for (Block block : blocks) {
      History history = histories.isEmpty() ? null : histories.get(block);
      Node node = choose(block, history);
      long notBefore = now;
      if (node == null) {
        startRound(block, history);
        node = choose(block, history);
        notBefore = later;
      }
      List<Object> key = Arrays.asList(node, block.startPartition, notBefore);
      Gather request = filling.get(key);
      if (request == null || request.blocks.size() == MAX_BLOCKS_IN_REQUEST || request.bytesLeft >= requestBytes) {
        request = new Gather(node, notBefore);
        filling.put(key, request);
        requests.add(request);
      }
      request.blocks.add(block);
      request.bytesLeft += block.estimate;
    }
    Collections.shuffle(requests); // or all tasks would start on the same node
    requests.forEach(each -> (each.notBefore == now ? ready : delayed).add(each));
  }

  /** Routes blocks anew that a node did not deliver. After a refusal, that node is not asked for them again. */
  void failed(List<Block> blocks, Node node, IOException cause) {
    for (Block block : blocks) {
      History history = histories.computeIfAbsent(block, key -> new History());
      (cause instanceof Call.Refused ? history.lacking : history.failedInRound).add(node);
      if (history.cause == null || block.holders.contains(node)) {
        history.cause = cause;
      }
    }
    route(blocks);
  }

  private void startRound(Block block, History history) {
    if (history.lacking.containsAll(block.holders) || history.rounds >= settings.maxRetries) {
      throw block.fetchFailed(history.cause.getMessage(), history.cause);
    }
    history.rounds++;
    history.failedInRound.clear();
  }

  /** Returns null if this round has no node left. */
  private Node choose(Block block, History history) {
    // All tasks prefer the same copy of a map, so that only one needs to be in a page cache.
    int count = block.holders.size();
    int first = (int) ((block.mapId * 0x9E3779B97F4A7C15L >>> 33) % count);
    Node lastResort = null;
    for (int i = 0; i < count; i++) {
      Node holder = block.holders.get((first + i) % count);
      if (isUntried(holder, history)) {
        if (!holder.failedRecently()) {
          return holder;
        }
        lastResort = holder;
      }
    }
    // A node may be back under another address, as a restarted pod is. Map ids are never used
    // twice, so any node that has the map has the same bytes.
    for (Node other : nodes.listed()) {
      if (isUntried(other, history)) {
        if (!other.failedRecently()) {
          return other;
        }
        lastResort = lastResort == null ? other : lastResort;
      }
    }
    return lastResort;
  }

  private static boolean isUntried(Node node, History history) {
    return history == null || !history.lacking.contains(node) && !history.failedInRound.contains(node);
  }
}
