package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.stream.Stream;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.client.TransportClientFactory;
import org.apache.spark.network.crypto.AuthClientBootstrap;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.server.NoOpRpcHandler;
import org.apache.spark.network.util.JavaUtils;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/** Connections to nodes, through Spark's transport and with the application's security settings. */
final class Connections {
  private static final String CLUSTER_APP = "sluice.cluster";

  private final SparkConf conf;
  private final Map<Node, Deque<TransportClient>> idle = new ConcurrentHashMap<>();
  private TransportContext context;
  private TransportClientFactory appFactory;
  private TransportClientFactory clusterFactory;
  private boolean closed;

  Connections(SparkConf conf) {
    this.conf = conf;
  }

  /** Returns a connection that all tasks share. With failFast it fails at once if an attempt just failed. */
  TransportClient shared(Node node, boolean failFast) throws IOException {
    return connect(() -> appFactory().createClient(node.host, node.port, failFast));
  }

  /** Returns a connection for the caller alone, who closes it or gives it back. */
  TransportClient borrow(Node node) throws IOException {
    Deque<TransportClient> pool = idle.computeIfAbsent(node, key -> new ConcurrentLinkedDeque<>());
    for (TransportClient client = pool.poll(); client != null; client = pool.poll()) {
      if (client.isActive()) {
        return client;
      }
    }
    return connect(() -> appFactory().createUnmanagedClient(node.host, node.port));
  }

  void giveBack(Node node, TransportClient client) {
    idle.get(node).push(client);
  }

  /** Returns an encrypted connection that is authenticated with the cluster credential. The caller closes it. */
  TransportClient asCluster(Node node, String credential) throws IOException {
    return connect(() -> clusterFactory(credential).createUnmanagedClient(node.host, node.port));
  }

  TransportConf transportConf() throws IOException {
    return context().getConf();
  }

  synchronized void close() {
    closed = true;
    idle.values().forEach(pool -> pool.forEach(TransportClient::close));
    Stream.of(clusterFactory, appFactory, context).forEach(JavaUtils::closeQuietly); // skips nulls
  }

  /** Spark reports a failed handshake as a RuntimeException, even if the node merely restarted during it. */
  private static TransportClient connect(Callable<TransportClient> dial) throws IOException {
    try {
      return SparkCompat.unchecked(dial);
    } catch (RuntimeException e) {
      if (e.getCause() instanceof InterruptedException) {
        throw SparkCompat.rethrow(e.getCause());
      }
      throw new IOException("the handshake failed: " + e.getMessage(), e);
    }
  }

  private synchronized TransportContext context() throws IOException {
    if (closed) {
      throw new IOException("the shuffle manager has stopped");
    }
    if (context == null) {
      TransportConf transport = SparkCompat.transportConf(conf, SparkEnv.get().securityManager());
      context = new TransportContext(transport, new NoOpRpcHandler(), true, true);
    }
    return context;
  }

  private synchronized TransportClientFactory appFactory() throws IOException {
    TransportContext transport = context();
    if (appFactory == null) {
      SecurityManager security = SparkEnv.get().securityManager();
      appFactory = security.isAuthenticationEnabled()
          ? factory(transport.getConf(), conf.getAppId(), security) : transport.createClientFactory();
    }
    return appFactory;
  }

  private synchronized TransportClientFactory clusterFactory(String credential) throws IOException {
    TransportContext transport = context();
    if (clusterFactory == null) {
      // The connection is encrypted whatever the application chose for its own: by TLS or else by AES.
      Map<String, String> security = new HashMap<>();
      security.put("spark.network.crypto.enabled", String.valueOf(!SparkCompat.usesTls(transport)));
      security.put("spark.network.crypto.saslFallback", "false");
      security.put("spark.network.crypto.authEngineVersion", "2");
      SecretKeyHolder holder = new SecretKeyHolder() {
        @Override
        public String getSaslUser(String app) {
          return SparkEnv.get().securityManager().getSaslUser();
        }

        @Override
        public String getSecretKey(String app) {
          return credential;
        }
      };
      clusterFactory = factory(new TransportConf("shuffle", new MapConfigProvider(security)), CLUSTER_APP, holder);
    }
    return clusterFactory;
  }

  private TransportClientFactory factory(TransportConf handshake, String app, SecretKeyHolder secret) {
    return context.createClientFactory(Collections.singletonList(new AuthClientBootstrap(handshake, app, secret)));
  }
}
