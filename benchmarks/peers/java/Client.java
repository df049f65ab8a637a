import java.io.DataInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.IntBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.zip.CRC32C;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.ExternalBlockStoreClient;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/**
 * Runs reducers on Spark's own client, as package load does on the others. Arguments: the app and
 * the executor. Each line of input is a Run; the answer is its blocks, and its time and p99 in
 * nanoseconds. Any failure ends the process.
 */
public class Client {
  public static void main(String[] args) {
    Map<String, ExternalBlockStoreClient> clients = new HashMap<>();
    ExecutorService threads = Executors.newCachedThreadPool();
    try (Scanner in = new Scanner(System.in)) {
      while (in.hasNextLine()) {
        String[] w = in.nextLine().split("\t", -1);
        ExternalBlockStoreClient client =
            clients.computeIfAbsent(w[0] + " " + w[1] + " " + w[2], key -> connect(args[0], w[1], w[2]));
        IntBuffer sums = w[9].isEmpty() ? null : ByteBuffer.wrap(Files.readAllBytes(Path.of(w[9]))).asIntBuffer();
        Run run = new Run(client, args[1], Integer.parseInt(w[0]), Integer.parseInt(w[3]), Integer.parseInt(w[4]),
            Integer.parseInt(w[5]), Integer.parseInt(w[6]), Long.parseLong(w[7]), Long.parseLong(w[8]), sums);
        System.out.println("answer: " + run.on(threads));
      }
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  static ExternalBlockStoreClient connect(String app, String mode, String connections) {
    Map<String, String> settings = Map.of(
        "spark.shuffle.io.mode", mode,
        "spark.shuffle.io.numConnectionsPerPeer", connections,
        "spark.shuffle.io.maxRetries", "0");
    ExternalBlockStoreClient client =
        new ExternalBlockStoreClient(new TransportConf("shuffle", new MapConfigProvider(settings)), null, false, 30_000);
    client.init(app);
    return client;
  }

  /** With nanos 0, each partition is read once. Without sums, only lengths and names are checked. */
  record Run(ExternalBlockStoreClient client, String executor, int port, int reducers, int shuffle, int maps,
      int partitions, long size, long nanos, IntBuffer sums) {

    String on(ExecutorService threads) throws Exception {
      String[][] ids = new String[partitions][maps];
      for (int p = 0; p < partitions; p++) {
        for (int m = 0; m < maps; m++) ids[p][m] = "shuffle_" + shuffle + "_" + m + "_" + p;
      }
      AtomicInteger taken = new AtomicInteger();
      List<Long> times = Collections.synchronizedList(new ArrayList<>());
      long start = System.nanoTime();
      Callable<Void> reducer = () -> {
        for (int n = taken.getAndIncrement(); nanos > 0 || n < partitions; n = taken.getAndIncrement()) {
          long began = System.nanoTime();
          read(n % partitions, ids[n % partitions]);
          times.add(System.nanoTime() - began);
          if (nanos > 0 && System.nanoTime() - start >= nanos) break;
        }
        return null;
      };
      for (Future<Void> done : threads.invokeAll(Collections.nCopies(reducers, reducer))) done.get();
      long elapsed = System.nanoTime() - start;
      Collections.sort(times);
      return (long) times.size() * maps + " " + elapsed + " " + times.get((int) Math.ceil(0.99 * times.size()) - 1);
    }

    void read(int partition, String[] ids) throws Exception {
      CompletableFuture<Void> done = new CompletableFuture<>();
      AtomicInteger left = new AtomicInteger(maps);
      client.fetchBlocks("127.0.0.1", port, executor, ids, new BlockFetchingListener() {
        @Override
        public void onBlockFetchSuccess(String id, ManagedBuffer data) {
          try {
            check(id, partition, ids, data);
            if (left.decrementAndGet() == 0) done.complete(null);
          } catch (IOException failure) {
            done.completeExceptionally(failure);
          }
        }

        @Override
        public void onBlockFetchFailure(String id, Throwable cause) {
          done.completeExceptionally(cause);
        }
      }, null);
      done.get();
    }

    void check(String id, int partition, String[] ids, ManagedBuffer data) throws IOException {
      if (data.size() != size) throw new IOException(id + " has " + data.size() + " bytes, not " + size);
      if (sums != null) {
        CRC32C sum = new CRC32C();
        sum.update(data.nioByteBuffer());
        if ((int) sum.getValue() != sums.get(Integer.parseInt(id.split("_")[2]) * partitions + partition)) {
          throw new IOException(id + " fails its checksum");
        }
        return;
      }
      DataInputStream in = new DataInputStream(data.createInputStream());
      int map = in.readInt();
      if (in.readInt() != partition || map < 0 || map >= maps || !ids[map].equals(id)) {
        throw new IOException(id + " begins with another block's name");
      }
    }
  }
}
