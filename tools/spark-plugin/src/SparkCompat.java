package org.apache.spark.shuffle.sluice;

import java.lang.reflect.Constructor;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.concurrent.Callable;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.netty.SparkTransportConf;
import org.apache.spark.network.util.TransportConf;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.util.collection.ExternalSorter;
import scala.Option;
import scala.collection.Iterator;
import scala.collection.JavaConverters;
import scala.math.Ordering;

/** The calls that differ between Spark 3.5 and 4.x, or that Java cannot write plainly. */
@SuppressWarnings("deprecation") // JavaConverters is the only converter in both Scala 2.12 and 2.13.
final class SparkCompat {
  private SparkCompat() {}

  static <T> Iterator<T> toScala(java.util.Iterator<T> iterator) {
    return JavaConverters.asScalaIterator(iterator);
  }

  /** Spark 4 takes the TLS options as a fifth argument. */
  static TransportConf transportConf(SparkConf conf, SecurityManager security) {
    Method make = Arrays.stream(SparkTransportConf.class.getMethods())
        .filter(method -> method.getName().equals("fromSparkConf")).findFirst().get();
    Object[] arguments = {conf, "shuffle", conf.getInt("spark.executor.cores", 0), Option.empty(), null};
    if (make.getParameterCount() == 5) {
      arguments[4] = Option.apply(unchecked(() -> SecurityManager.class.getMethod("getRpcSSLOptions").invoke(security)));
    }
    return (TransportConf) unchecked(() -> make.invoke(null, Arrays.copyOf(arguments, make.getParameterCount())));
  }

  /** Spark 3.5 has no TLS for its transport, whatever the settings say. */
  static boolean usesTls(TransportContext context) {
    return Arrays.stream(TransportContext.class.getMethods()).anyMatch(
        method -> method.getName().equals("sslEncryptionEnabled") && (Boolean) unchecked(() -> method.invoke(context)));
  }

  /** Spark 4.1 added a sixth argument, which a reader leaves at its default. */
  @SuppressWarnings("unchecked")
  static <K, C> ExternalSorter<K, C, C> sorter(TaskContext context, Option<Ordering<K>> order, Serializer serializer) {
    Constructor<?> make = ExternalSorter.class.getConstructors()[0];
    Object[] given = {context, Option.empty(), Option.empty(), order, serializer};
    Object[] arguments = Arrays.copyOf(given, make.getParameterCount());
    for (int i = given.length; i < arguments.length; i++) {
      String defaultValue = "$lessinit$greater$default$" + (i + 1);
      arguments[i] = unchecked(() -> ExternalSorter.class.getMethod(defaultValue).invoke(null));
    }
    return (ExternalSorter<K, C, C>) unchecked(() -> make.newInstance(arguments));
  }

  /** Runs an action, and lets what it throws pass as it is. */
  static <T> T unchecked(Callable<T> action) {
    try {
      return action.call();
    } catch (Exception e) {
      throw rethrow(e instanceof InvocationTargetException ? e.getCause() : e);
    }
  }

  /** Throws a checked exception where Scala declares none. Spark goes by its class, so it must not be wrapped. */
  @SuppressWarnings("unchecked")
  static <T extends Throwable> RuntimeException rethrow(Throwable thrown) throws T {
    throw (T) thrown;
  }
}
