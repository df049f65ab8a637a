import java.io.*;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.MessageDigest;
import java.security.cert.CertificateFactory;
import java.util.*;
import java.util.concurrent.*;
import org.apache.spark.network.buffer.*;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.server.BlockPushNonFatalFailure;
import org.apache.spark.network.shuffle.*;
import org.apache.spark.network.shuffle.protocol.*;
import org.apache.spark.network.util.*;

/**
 * Drives Spark's own ExternalBlockStoreClient. Each input line is a command and its arguments,
 * separated by tabs. Each is answered by a line that starts with "= " or, for an exception, "! ".
 */
public class Client {
  static final String HOST = "127.0.0.1", EXECUTOR = "1";
  static ExternalBlockStoreClient client;
  static int port;
  static Path scratch;

  public static void main(String[] args) {
    scratch = Path.of(args[0]);
    for (Scanner in = new Scanner(System.in); in.hasNextLine(); ) {
      String[] words = in.nextLine().split("\t", -1);
      try {
        System.out.println("= " + run(words[0], Arrays.copyOfRange(words, 1, words.length)));
      } catch (Throwable failure) {
        StringBuilder causes = new StringBuilder("!");
        for (Throwable t = failure; t != null; t = t.getCause()) causes.append(' ').append(t);
        System.out.println(causes.toString().replace('\n', ' '));
      }
    }
    System.exit(0);
  }

  static Object run(String command, String[] args) throws Exception {
    switch (command) {
      case "connect":
        return connect(args);
      case "trust":
        return trust(args[0], args[1], args[2]);
      case "register":
        client.registerWithShuffleServer(HOST, port, EXECUTOR,
            new ExecutorShuffleInfo(args, 64, "org.apache.spark.shuffle.sort.SortShuffleManager"));
        return "";
      case "fetch":
        return fetch(args, null);
      case "download":
        return fetch(args, new DownloadFileManager() {
          public DownloadFile createTempFile(TransportConf conf) {
            return new SimpleDownloadFile(new File(scratch.toFile(), UUID.randomUUID().toString()), conf);
          }
          public boolean registerTempFileToClean(DownloadFile file) { return true; }
        });
      case "dirs":
        CompletableFuture<Map<String, String[]>> dirs = new CompletableFuture<>();
        client.getHostLocalDirs(HOST, port, new String[] {EXECUTOR}, dirs);
        return String.join(" ", dirs.get().get(EXECUTOR));
      case "diagnose":
        return client.diagnoseCorruption(HOST, port, EXECUTOR, 0, Long.parseLong(args[0]), 0, Long.parseLong(args[1]), args[2]);
      case "remove":
        return client.removeBlocks(HOST, port, EXECUTOR, args).get();
      case "merge":
        return merge();
      default:
        throw new IllegalArgumentException(command);
    }
  }

  /** Arguments: the port, the secret, then settings as key=value. */
  static Object connect(String[] args) {
    if (client != null) client.close();
    port = Integer.parseInt(args[0]);
    Map<String, String> settings = new HashMap<>(Map.of("spark.shuffle.io.maxRetries", "0"));
    for (int i = 2; i < args.length; i++) settings.put(args[i].split("=", 2)[0], args[i].split("=", 2)[1]);
    client = new ExternalBlockStoreClient(new TransportConf("shuffle", new MapConfigProvider(settings)), new SecretKeyHolder() {
      public String getSaslUser(String app) { return "sparkSaslUser"; }
      public String getSecretKey(String app) { return args[1]; }
    }, !args[1].isEmpty(), 30_000);
    client.init("app");
    return "";
  }

  /** Writes a key store that trusts a certificate. */
  static Object trust(String pem, String path, String password) throws Exception {
    KeyStore store = KeyStore.getInstance("JKS");
    store.load(null, null);
    try (InputStream in = new FileInputStream(pem); OutputStream out = new FileOutputStream(path)) {
      store.setCertificateEntry("service", CertificateFactory.getInstance("X.509").generateCertificate(in));
      store.store(out, password.toCharArray());
    }
    return "";
  }

  /** Returns the SHA-256 of each block. */
  static Object fetch(String[] ids, DownloadFileManager files) throws Exception {
    Map<String, CompletableFuture<String>> digests = new LinkedHashMap<>();
    for (String id : ids) digests.put(id, new CompletableFuture<>());
    client.fetchBlocks(HOST, port, EXECUTOR, ids, new BlockFetchingListener() {
      public void onBlockFetchSuccess(String id, ManagedBuffer data) {
        try {
          MessageDigest digest = MessageDigest.getInstance("SHA-256");
          digest.update(data.nioByteBuffer());
          digests.get(id).complete(HexFormat.of().formatHex(digest.digest()));
        } catch (Exception e) {
          onBlockFetchFailure(id, e);
        }
      }
      public void onBlockFetchFailure(String id, Throwable cause) { digests.get(id).completeExceptionally(cause); }
    }, files);
    StringJoiner all = new StringJoiner(" ");
    for (CompletableFuture<String> digest : digests.values()) all.add(digest.get());
    return all;
  }

  /** Pushes a block, ends the merge and removes it, as a job with push-merge on would. */
  static Object merge() throws Exception {
    CompletableFuture<Object> pushed = new CompletableFuture<>(), merged = new CompletableFuture<>();
    ManagedBuffer[] blocks = {new NioManagedBuffer(ByteBuffer.allocate(1 << 20))};
    client.pushBlocks(HOST, port, new String[] {"shufflePush_0_0_5_3"}, blocks, new BlockPushingListener() {
      public void onBlockPushSuccess(String id, ManagedBuffer data) { pushed.complete("merged"); }
      public void onBlockPushFailure(String id, Throwable cause) {
        pushed.complete(cause instanceof BlockPushNonFatalFailure failure ? failure.getReturnCode() : cause);
      }
    });
    pushed.get();
    client.finalizeShuffleMerge(HOST, port, 0, 0, new MergeFinalizerListener() {
      public void onShuffleMergeSuccess(MergeStatuses statuses) { merged.complete(statuses.reduceIds.length); }
      public void onShuffleMergeFailure(Throwable cause) { merged.completeExceptionally(cause); }
    });
    return pushed.get() + " " + merged.get() + " " + client.removeShuffleMerge(HOST, port, 0, -1);
  }
}
