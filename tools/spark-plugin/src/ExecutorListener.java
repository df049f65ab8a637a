package org.apache.spark.shuffle.sluice;

import org.apache.spark.SparkEnv;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerExecutorAdded;
import org.apache.spark.shuffle.ShuffleManager;

/**
 * In node-local mode, takes a lease on the service of each executor's host. Spark announces an
 * executor before that registers with its service, and a registration is retried, so the
 * application's secret arrives in time. The plug-in adds this to spark.extraListeners.
 */
public final class ExecutorListener extends SparkListener {
  private final SparkEnv env = SparkEnv.get();

  @Override
  public void onExecutorAdded(SparkListenerExecutorAdded event) {
    // A later context may inherit the listener with a copy of the settings, and be of another kind.
    ShuffleManager manager = env.shuffleManager();
    if (!(manager instanceof SluiceShuffleManager) || event.executorId().equals("driver")) {
      return;
    }
    SluiceShuffleManager sluice = (SluiceShuffleManager) manager;
    if (sluice.settings.serviceEnabled) {
      int port = env.blockManager().externalShuffleServicePort();
      sluice.leases.add(sluice.nodes.at(event.executorInfo().executorHost(), port));
    }
  }
}
