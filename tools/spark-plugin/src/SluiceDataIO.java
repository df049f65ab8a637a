package org.apache.spark.shuffle.sluice;

import java.util.Map;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.shuffle.ShuffleManager;
import org.apache.spark.shuffle.api.ShuffleDriverComponents;
import org.apache.spark.shuffle.sort.io.LocalDiskShuffleDataIO;
import org.apache.spark.shuffle.sort.io.LocalDiskShuffleDriverComponents;

/**
 * The value of spark.shuffle.sort.io.plugin.class. Executors write as always; the driver tells
 * the nodes when the application starts, releases a shuffle and ends.
 */
public final class SluiceDataIO extends LocalDiskShuffleDataIO {
  public SluiceDataIO(SparkConf conf) {
    super(conf);
  }

  @Override
  public ShuffleDriverComponents driver() {
    ShuffleManager manager = SparkEnv.get().shuffleManager();
    if (!(manager instanceof SluiceShuffleManager)) {
      throw Settings.refusal("spark.shuffle.sort.io.plugin.class", SluiceDataIO.class.getName(),
          "it needs Sluice's shuffle manager", "set spark.shuffle.manager=" + SluiceShuffleManager.class.getName());
    }
    return new Driver((SluiceShuffleManager) manager);
  }

  private static final class Driver extends LocalDiskShuffleDriverComponents {
    private final SluiceShuffleManager manager;

    Driver(SluiceShuffleManager manager) {
      this.manager = manager;
    }

    @Override
    public Map<String, String> initializeApplication() {
      manager.leases.start();
      return super.initializeApplication();
    }

    @Override
    public void removeShuffle(int shuffleId, boolean blocking) {
      if (manager.settings.remote) {
        manager.leases.removeShuffle(shuffleId);
      }
      super.removeShuffle(shuffleId, blocking);
    }

    @Override
    public void cleanupApplication() {
      manager.leases.end();
      super.cleanupApplication();
    }

    /** With this, Spark keeps the outputs of a lost executor, and needs no shuffle service. */
    @Override
    public boolean supportsReliableStorage() {
      return manager.settings.remote;
    }
  }
}
