package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.spark.network.client.TransportClient;

/** One request to a node for the same partitions of many maps, and the stream of chunks that answers it. */
final class Gather {
  final Node node;
  final long notBefore; // by System.nanoTime
  final List<Block> blocks = new ArrayList<>();

  /** The answer puts each block in one of these two. A chunk leaves the queue when it is requested. */
  final Queue<Chunk> chunks = new ArrayDeque<>();
  final List<Block> missing = new ArrayList<>();
  String whyMissing;

  /** The bytes that are yet to be requested: an estimate until the answer comes. */
  long bytesLeft;

  TransportClient client;
  long sentAt;
  long streamId;

  Gather(Node node, long notBefore) {
    this.node = node;
    this.notBefore = notBefore;
  }

  Message encode(Settings settings) {
    Block first = blocks.get(0);
    Message request = new Message(Message.GATHER).string(settings.app()).int32(first.shuffleId)
        .int32(first.startPartition).int32(first.endPartition).int32(settings.chunkBytes);
    // Neighbours with one location form a group.
    List<Integer> groupEnds = new ArrayList<>();
    for (int i = 1; i <= blocks.size(); i++) {
      if (i == blocks.size() || blocks.get(i).location != blocks.get(i - 1).location) {
        groupEnds.add(i);
      }
    }
    request.int32(groupEnds.size());
    int start = 0;
    for (int end : groupEnds) {
      request.string(blocks.get(start).location.executorId()).int32(end - start);
      for (Block block : blocks.subList(start, end)) {
        request.int64(block.mapId);
      }
      start = end;
    }
    return request;
  }

  /** Fails unless the answer accounts for every block exactly once. */
  void decode(ByteBuffer answer) throws IOException {
    try {
      require(answer.get() == Message.GATHERED, "is of another kind");
      streamId = answer.getLong();
      require(answer.getInt() == blocks.size(), "is for another number of maps");
      for (Block block : blocks) {
        block.length = answer.getLong();
        // Only blocks that the map reported as not empty are requested, so 0 is a loss too.
        if (block.length <= 0) {
          missing.add(block);
        }
      }
      int start = 0;
      int placed = 0;
      for (int index = 0, count = answer.getInt(); index < count; index++) {
        int end = answer.getInt();
        require(start < end && end <= blocks.size(), "has chunks out of order");
        Chunk chunk = new Chunk(this, index, blocks.subList(start, end));
        require(chunk.size > 0, "has an empty chunk");
        chunks.add(chunk);
        placed += chunk.blocks.size();
        start = end;
      }
      require(placed + missing.size() == blocks.size(), "leaves out a map");
      bytesLeft = chunks.stream().mapToLong(chunk -> chunk.size).sum();
      int size = answer.getInt();
      require(0 <= size && size <= answer.remaining(), "is cut short");
      byte[] error = new byte[size];
      answer.get(error);
      whyMissing = size > 0 ? new String(error, StandardCharsets.UTF_8) : "the node has no bytes for the block";
    } catch (BufferUnderflowException e) {
      require(false, "is cut short");
    }
  }

  /** Gives up the chunks that were not requested, and returns their blocks. */
  List<Block> abandon() {
    if (!chunks.isEmpty() && client.isActive()) {
      Call.send(client, new Message(Message.CLOSE_STREAM).int64(streamId));
    }
    List<Block> rest = new ArrayList<>();
    chunks.forEach(chunk -> rest.addAll(chunk.blocks));
    chunks.clear();
    return rest;
  }

  /** Closes the stream of an answer that came after the task had ended. */
  void discard(ByteBuffer answer) {
    if (answer.remaining() > Long.BYTES && answer.get() == Message.GATHERED) {
      Call.send(client, new Message(Message.CLOSE_STREAM).int64(answer.getLong()));
    }
  }

  private void require(boolean holds, String otherwise) throws IOException {
    if (!holds) {
      throw new Call.Refused("the answer of " + node + " " + otherwise);
    }
  }
}
