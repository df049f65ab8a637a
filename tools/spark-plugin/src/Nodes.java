package org.apache.spark.shuffle.sluice;

import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The nodes that this process knows, and those that spark.sluice.nodes stands for at present. */
final class Nodes {
  private static final Logger LOG = LoggerFactory.getLogger(Nodes.class);
  private static final long RESOLVE_EVERY_NANOS = TimeUnit.SECONDS.toNanos(5);

  private final List<InetSocketAddress> names;
  private final Map<String, Node> known = new ConcurrentHashMap<>();
  private final Map<InetSocketAddress, InetAddress[]> lastAnswers = new HashMap<>();
  private List<Node> listed = Collections.emptyList();
  private long resolveAt = System.nanoTime();

  Nodes(List<InetSocketAddress> names) {
    this.names = names;
  }

  Node at(String host, int port) {
    return known.computeIfAbsent(host + ":" + port, address -> new Node(host, port));
  }

  /** Returns the nodes of spark.sluice.nodes, each once, in an order that all executors share. */
  synchronized List<Node> listed() {
    if (System.nanoTime() - resolveAt < 0) {
      return listed;
    }
    Set<Node> found = new TreeSet<>(Comparator.comparing(Node::toString));
    for (InetSocketAddress name : names) {
      InetAddress[] addresses = resolve(name);
      for (InetAddress address : addresses) {
        // A machine with both IPv4 and IPv6 must not count twice.
        if (address.getClass() == addresses[0].getClass()) {
          String host = address.getHostAddress();
          found.add(at(address instanceof Inet6Address ? "[" + host + "]" : host, name.getPort()));
        }
      }
    }
    listed = Collections.unmodifiableList(new ArrayList<>(found));
    resolveAt = System.nanoTime() + RESOLVE_EVERY_NANOS;
    return listed;
  }

  /** While a name does not resolve, it keeps the addresses that it had. */
  private InetAddress[] resolve(InetSocketAddress name) {
    try {
      lastAnswers.put(name, InetAddress.getAllByName(name.getHostString()));
    } catch (UnknownHostException e) {
      LOG.warn("Cannot resolve {} of {}: {}", name.getHostString(), Settings.NODES, e.toString());
    }
    return lastAnswers.getOrDefault(name, new InetAddress[0]);
  }
}
