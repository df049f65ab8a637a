package org.apache.spark.shuffle.sluice;

import java.io.File;
import java.io.IOException;
import java.util.*;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.spark.TaskContext;
import org.apache.spark.network.buffer.FileSegmentManagedBuffer;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.storage.BlockManagerId;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Stores one map output on as many nodes as there must be copies, or fails. */
final class Upload {
  private static final Logger LOG = LoggerFactory.getLogger(Upload.class);

  /** A larger output is offered first, so that it is not sent only to be refused. */
  private static final long OFFER_ABOVE_BYTES = 1 << 20;

  /** An upload is given the time that this rate needs, on top of Spark's connection timeout. */
  private static final long MIN_BYTES_PER_SECOND = 4 << 20;

  final int shuffleId;
  final long mapId;
  private final Settings settings;
  private final Nodes nodes;
  private final Connections connections;
  private final TaskContext context;
  private final List<Node> holders = new ArrayList<>();
  private final Set<Node> sentTo = new HashSet<>();
  private final Map<Node, String> failures = new LinkedHashMap<>();
  private File data;
  private long size;
  private Message description;

  Upload(SluiceShuffleManager manager, TaskContext context, int shuffleId, long mapId) {
    this.settings = manager.settings;
    this.nodes = manager.nodes;
    this.connections = manager.connections;
    this.context = context;
    this.shuffleId = shuffleId;
    this.mapId = mapId;
  }

  /** Returns the output's location, once every copy is committed. */
  BlockManagerId run(File file, long[] lengths) throws IOException, InterruptedException {
    data = file;
    size = Arrays.stream(lengths).sum();
    if (size > 0) {
      describe(lengths);
      for (int retries = 0; !tryEachNode(); retries++) {
        if (retries >= settings.maxRetries) {
          throw new IOException("Sluice stored " + holders.size() + " of " + settings.copies + " copies ("
              + Settings.COPIES + ") of map " + mapId + " of shuffle " + shuffleId + ". The nodes are "
              + nodes.listed() + ", and these failed: " + failures);
        }
        Thread.sleep(settings.retryWaitMillis);
      }
    }
    return Locations.of(settings.attempt(), holders);
  }

  private void describe(long[] lengths) throws IOException {
    description = new Message(Message.UPLOAD, settings).int32(shuffleId).int64(mapId).int32(lengths.length);
    Arrays.stream(lengths).forEach(description::int64);
    int[] checksums = Checksums.of(data, lengths);
    description.int32(checksums.length);
    Arrays.stream(checksums).forEach(description::int32);
  }

  /** Returns whether there are enough copies now. */
  private boolean tryEachNode() throws InterruptedException {
    for (Node node : candidates()) {
      context.killTaskIfInterrupted();
      long began = System.nanoTime();
      try {
        store(node);
        node.answered();
        holders.add(node);
        failures.remove(node);
      } catch (IOException e) {
        if (!(e instanceof Call.Refused)) {
          node.failed(began);
        }
        failures.put(node, e.getMessage());
        LOG.warn("Sluice node {} did not take map {} of shuffle {}: {}", node, mapId, shuffleId, e.getMessage());
      }
      if (holders.size() == settings.copies) {
        return true;
      }
    }
    return false;
  }

  /** The maps of a shuffle take the nodes in turn. A node that failed recently comes last. */
  private List<Node> candidates() {
    List<Node> healthy = new ArrayList<>();
    List<Node> failed = new ArrayList<>();
    for (Node node : nodes.listed()) {
      (node.failedRecently() ? failed : healthy).add(node);
    }
    Collections.rotate(healthy, -(shuffleId + context.partitionId()));
    healthy.addAll(failed);
    healthy.removeAll(holders);
    return healthy;
  }

  private void store(Node node) throws IOException, InterruptedException {
    TransportClient client = connections.borrow(node);
    boolean reusable = false;
    try {
      boolean offer = size > OFFER_ABOVE_BYTES || !holders.isEmpty();
      if (!offer || Call.send(client, description).await().get() != 0) {
        sentTo.add(node);
        send(client);
      } else if (!holders.isEmpty() && !sentTo.contains(node)) {
        // It has an output that was never sent to this address, so this would be no further copy.
        throw new Call.Refused("it is another address of a node that has a copy");
      }
      reusable = true;
    } catch (Call.Refused e) {
      reusable = true;
      throw e;
    } finally {
      if (reusable) {
        connections.giveBack(node, client);
      } else {
        client.close();
      }
    }
  }

  private void send(TransportClient client) throws IOException, InterruptedException {
    Call call = new Call();
    FileSegmentManagedBuffer body = new FileSegmentManagedBuffer(connections.transportConf(), data, 0, size);
    client.uploadStream(new NioManagedBuffer(description.buffer()), body, call);
    for (long seconds = 0; ; seconds++) {
      try {
        call.answer.get(1, TimeUnit.SECONDS);
        return;
      } catch (ExecutionException e) {
        throw (IOException) e.getCause();
      } catch (TimeoutException e) {
        context.killTaskIfInterrupted();
        // Spark takes one long write for silence, and would close the connection under it.
        if (seconds < size / MIN_BYTES_PER_SECOND) {
          client.getHandler().updateTimeOfLastRequest();
        }
      }
    }
  }
}
