package org.apache.spark.shuffle.sluice;

import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.SparkConf;
import org.apache.spark.internal.config.package$;
import org.apache.spark.io.CompressionCodec$;
import org.apache.spark.network.util.JavaUtils;
import org.apache.spark.serializer.Serializer;

/** The plug-in's settings, and those of Spark that it follows. */
final class Settings {
  static final String PREFIX = "spark.sluice.";
  static final String NODES = PREFIX + "nodes";
  static final String COPIES = PREFIX + "copies";
  static final String GATHER = PREFIX + "gather";
  static final String GATHER_SIZE = PREFIX + "gather.size";
  static final String CLUSTER_SECRET_FILE = PREFIX + "clusterSecretFile";
  static final List<String> NAMES = Arrays.asList(NODES, COPIES, GATHER, GATHER_SIZE, CLUSTER_SECRET_FILE);

  /** Spark's own settings, with their defaults and former names. */
  static final package$ SPARK = package$.MODULE$;

  private static final Pattern ADDRESS = Pattern.compile("(\\[[0-9A-Fa-f:.]+\\]|[\\w.-]+):(\\d{1,5})");

  final SparkConf conf;
  final List<InetSocketAddress> nodes = new ArrayList<>(); // unresolved
  final boolean remote;
  final boolean serviceEnabled;
  final int copies;
  final String clusterSecretFile; // or null
  final long maxBytesInFlight;
  final long maxBytesToMemory;
  final int maxRequestsInFlight;
  final int chunkBytes;
  final int maxRetries;
  final long retryWaitMillis;
  private final boolean gather;
  private volatile Boolean streamsConcatenate;

  Settings(SparkConf conf) {
    this.conf = conf;
    remote = conf.contains(NODES);
    if (remote) {
      for (String address : conf.get(NODES).split(",", -1)) {
        nodes.add(parseAddress(address.trim()));
      }
    }
    copies = (int) number(COPIES, "1", Long::parseLong, 1, 4, "a number from 1 to 4");
    gather = flag(GATHER, true);
    clusterSecretFile = conf.get(CLUSTER_SECRET_FILE, null);
    serviceEnabled = (Boolean) conf.get(SPARK.SHUFFLE_SERVICE_ENABLED());
    maxBytesInFlight = (Long) conf.get(SPARK.REDUCER_MAX_SIZE_IN_FLIGHT()) << 20;
    maxBytesToMemory = (Long) conf.get(SPARK.MAX_REMOTE_BLOCK_SIZE_FETCH_TO_MEM());
    maxRequestsInFlight = (Integer) conf.get(SPARK.REDUCER_MAX_REQS_IN_FLIGHT());
    long size = number(GATHER_SIZE, "1m", JavaUtils::byteStringAsBytes, 1 << 10, 4 << 20, "a size from 1k to 4m");
    chunkBytes = (int) Math.max(1, Math.min(size, Math.min(maxBytesInFlight / 5, maxBytesToMemory)));
    maxRetries = conf.getInt("spark.shuffle.io.maxRetries", 3);
    retryWaitMillis = conf.getTimeAsSeconds("spark.shuffle.io.retryWait", "5s") * 1000;
  }

  /** The application's id, which the driver knows only once its scheduler has started. */
  String app() {
    return conf.getAppId();
  }

  /** Tells apart the runs that share an application id, since each numbers its maps from 0. */
  long attempt() {
    return Long.parseLong(conf.get("spark.app.startTime"));
  }

  /** Whether blocks can be read back to back as one. These are Spark's conditions for a batch. */
  boolean canConcatenate(Serializer serializer) {
    if (streamsConcatenate == null) {
      CompressionCodec$ codecs = CompressionCodec$.MODULE$;
      streamsConcatenate = !(Boolean) conf.get(SPARK.IO_ENCRYPTION_ENABLED())
          && !(Boolean) conf.get(SPARK.SHUFFLE_USE_OLD_FETCH_PROTOCOL())
          && (!(Boolean) conf.get(SPARK.SHUFFLE_COMPRESS())
              || codecs.supportsConcatenationOfSerializedStreams(codecs.createCodec(conf)));
    }
    return gather && streamsConcatenate && serializer.supportsRelocationOfSerializedObjects();
  }

  boolean flag(String name, boolean otherwise) {
    String value = conf.get(name, String.valueOf(otherwise)).trim();
    if (!value.equalsIgnoreCase("true") && !value.equalsIgnoreCase("false")) {
      throw refusal(name, value, "it is not a truth value", "set it to true or false");
    }
    return Boolean.parseBoolean(value);
  }

  static IllegalArgumentException refusal(String name, String value, String reason, String remedy) {
    return new IllegalArgumentException("Sluice cannot work with " + name + "=" + value + ": " + reason + "; " + remedy);
  }

  private long number(String name, String otherwise, Function<String, Long> parse, long min, long max, String wanted) {
    String value = conf.get(name, otherwise).trim();
    long number;
    try {
      number = parse.apply(value);
    } catch (IllegalArgumentException e) {
      throw refusal(name, value, "it is malformed", "set it to " + wanted);
    }
    if (number < min || number > max) {
      throw refusal(name, value, "it is out of range", "set it to " + wanted);
    }
    return number;
  }

  private InetSocketAddress parseAddress(String address) {
    Matcher parts = ADDRESS.matcher(address);
    int port = parts.matches() ? Integer.parseInt(parts.group(2)) : 0;
    if (port < 1 || port > 65535) {
      throw refusal(NODES, conf.get(NODES), "\"" + address + "\" is not an address",
          "write HOST:PORT,... with an IPv6 address in brackets");
    }
    return InetSocketAddress.createUnresolved(parts.group(1), port);
  }
}
