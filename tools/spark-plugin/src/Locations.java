package org.apache.spark.shuffle.sluice;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;

/**
 * Writes the holders of an uploaded output into the one location that Spark keeps for it.
 *
 * <p>The executor id is "sluice-ATTEMPT-HOST:PORT,...". After a FetchFailed the driver drops all
 * outputs with that id, which are exactly those with the same holders. The host is made up, or
 * the loss of a Worker on a node's machine would drop the node's outputs too.
 */
final class Locations {
  private static final String PREFIX = "sluice-";

  private Locations() {}

  /** An output without bytes has no holders, and nobody asks for it. */
  static BlockManagerId of(long attempt, List<Node> holders) {
    if (holders.isEmpty()) {
      return BlockManagerId.apply(PREFIX + attempt + "-empty", PREFIX + "empty", 1, Option.empty());
    }
    List<Node> sorted = new ArrayList<>(holders);
    sorted.sort(Comparator.comparing(Node::toString));
    String id = PREFIX + attempt + "-" + sorted.stream().map(Node::toString).collect(Collectors.joining(","));
    Node first = sorted.get(0);
    return BlockManagerId.apply(id, PREFIX + first.host.replaceAll("[^\\w.]", "-"), first.port, Option.empty());
  }

  static boolean isUploaded(BlockManagerId location) {
    return location.executorId().startsWith(PREFIX);
  }

  static List<Node> holders(BlockManagerId location, Nodes nodes) {
    String id = location.executorId();
    List<Node> holders = new ArrayList<>();
    for (String address : id.substring(id.indexOf('-', PREFIX.length()) + 1).split(",")) {
      int colon = address.lastIndexOf(':');
      holders.add(nodes.at(address.substring(0, colon), Integer.parseInt(address.substring(colon + 1))));
    }
    return holders;
  }
}
