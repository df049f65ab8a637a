package org.apache.spark.shuffle.sluice;

import org.apache.spark.SparkConf;
import scala.Tuple2;

/**
 * Refuses the settings that cannot work with the plug-in, and fills in those that it needs. It
 * runs on the driver before the scheduler exists, so the executors inherit what it sets. It never
 * overrides a value that the user chose.
 */
final class SettingsCheck {
  private static final String DATA_IO = "spark.shuffle.sort.io.plugin.class";
  private static final String LISTENERS = "spark.extraListeners";
  private static final String CIPHER = "spark.network.crypto.cipher";
  private static final String TRACKING = "spark.dynamicAllocation.shuffleTracking.enabled";
  private static final String MIGRATION = "spark.storage.decommission.shuffleBlocks.enabled";

  private SettingsCheck() {}

  static void apply(SparkConf conf, Settings settings) {
    for (Tuple2<String, String> setting : conf.getAllWithPrefix(Settings.PREFIX)) {
      String name = Settings.PREFIX + setting._1();
      if (!Settings.NAMES.contains(name)) {
        // The value is left out: a misnamed setting may hold a secret.
        throw Settings.refusal(name, "...", "there is no such setting", "use one of " + Settings.NAMES);
      }
    }
    String dataIO = SluiceDataIO.class.getName();
    conf.setIfMissing(DATA_IO, dataIO);
    if (!conf.get(DATA_IO).trim().equals(dataIO)) {
      throw Settings.refusal(DATA_IO, conf.get(DATA_IO), "its shuffle manager needs its own", "set it to " + dataIO);
    }
    if (settings.clusterSecretFile != null && !settings.flag("spark.authenticate", false)) {
      throw Settings.refusal(Settings.CLUSTER_SECRET_FILE, settings.clusterSecretFile,
          "the application has no secret to hand over", "set spark.authenticate=true");
    }
    if (settings.remote) {
      applyRemote(conf, settings);
    } else {
      applyNodeLocal(conf, settings);
    }
  }

  private static void applyRemote(SparkConf conf, Settings settings) {
    requireOff(settings, "spark.shuffle.push.enabled", "uploaded outputs are not merged");
    requireOff(settings, "spark.shuffle.service.enabled", "executors would register with a service on their own host");
    requireOff(settings, "spark.shuffle.useOldFetchProtocol", "the attempts of a map would share one id");
    requireOff(settings, TRACKING, "executors hold no shuffle data to be kept for");
    requireOff(settings, MIGRATION, "executors hold no shuffle data to migrate");
    if (settings.flag("spark.authenticate.enableSaslEncryption", false)) {
      throw Settings.refusal("spark.authenticate.enableSaslEncryption", "true", "the nodes do not offer SASL encryption",
          "set it to false, and spark.network.crypto.enabled=true");
    }
    if (settings.flag("spark.network.crypto.enabled", false) && conf.get(CIPHER, "").contains("GCM")) {
      throw Settings.refusal(CIPHER, conf.get(CIPHER), "the nodes do not offer AES-GCM",
          "set it to AES/CTR/NoPadding, or use TLS");
    }
    conf.setIfMissing(TRACKING, "false");
    conf.setIfMissing(MIGRATION, "false");
    // Spark's 2 minutes are too long to wait for a lost machine when another node can serve.
    conf.setIfMissing("spark.shuffle.io.connectionCreationTimeout", "15s");
  }

  private static void applyNodeLocal(SparkConf conf, Settings settings) {
    if (settings.copies > 1) {
      throw Settings.refusal(Settings.COPIES, conf.get(Settings.COPIES), "only remote mode keeps copies",
          "set " + Settings.NODES + ", or remove it");
    }
    if (settings.clusterSecretFile != null && !settings.serviceEnabled) {
      throw Settings.refusal(Settings.CLUSTER_SECRET_FILE, settings.clusterSecretFile, "no service is in use",
          "set spark.shuffle.service.enabled=true or " + Settings.NODES);
    }
    String listeners = conf.get(LISTENERS, "").trim();
    String ours = ExecutorListener.class.getName();
    if (settings.serviceEnabled && !listeners.contains(ours)) {
      conf.set(LISTENERS, listeners.isEmpty() ? ours : listeners + "," + ours);
    }
  }

  private static void requireOff(Settings settings, String name, String reason) {
    if (settings.flag(name, false)) {
      throw Settings.refusal(name, "true", "in remote mode " + reason, "set it to false, or remove " + Settings.NODES);
    }
  }
}
