import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.apache.commons.io.FileUtils;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.master.Master$;
import org.apache.spark.deploy.worker.Worker$;
import org.apache.spark.rpc.RpcEnv;
import scala.Option;

/**
 * A standalone Master and two Workers in this JVM; the executors are its child processes. Unlike in
 * Spark's local-cluster, each Worker has its own host, without which Spark never speculates.
 */
class Cluster {
  final String url;
  private final Path scratch;
  private final List<RpcEnv> daemons = new ArrayList<>();

  Cluster(SparkConf application, Path scratch) {
    this.scratch = scratch;
    SparkConf conf = application.clone().set("spark.shuffle.service.enabled", "false").set("spark.master.rest.enabled", "false");
    RpcEnv master = Master$.MODULE$.startRpcEnvAndEndpoint("127.0.0.1", 0, 0, conf)._1();
    url = master.address().toSparkURL();
    for (String host : List.of("127.0.0.11", "127.0.0.12")) {
      String work = scratch.resolve("work-" + host).toString();
      daemons.add(Worker$.MODULE$.startRpcEnvAndEndpoint(host, 0, 0, 1, 1024, new String[] {url}, work, Option.empty(), conf, Option.empty()));
    }
    daemons.add(master);
  }

  /** Kills both executors and deletes their directories. The Workers start new ones. */
  void destroyExecutors() throws Exception {
    List<File> directories;
    try (Stream<Path> found = Files.find(scratch.resolve("local"), 3, (path, attributes) -> isExecutorDirectory(path))) {
      directories = found.map(Path::toFile).toList();
    }
    List<ProcessHandle> executors = ProcessHandle.current().children().filter(p -> p.info().command().orElse("").endsWith("java")).toList();
    if (executors.size() != 2 || directories.size() != 2) {
      throw new IllegalStateException("found the executors " + executors + " and the directories " + directories);
    }
    executors.forEach(ProcessHandle::destroyForcibly);
    for (ProcessHandle executor : executors) executor.onExit().get();
    for (File directory : directories) FileUtils.deleteDirectory(directory);
  }

  private static boolean isExecutorDirectory(Path path) {
    return path.getFileName().toString().startsWith("blockmgr-") && path.getParent().getFileName().toString().startsWith("executor-");
  }

  void stop() {
    for (RpcEnv daemon : daemons) {
      daemon.shutdown();
      daemon.awaitTermination();
    }
  }
}
