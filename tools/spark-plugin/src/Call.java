package org.apache.spark.shuffle.sluice;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.apache.spark.network.client.RpcResponseCallback;
import org.apache.spark.network.client.TransportClient;

/**
 * A request that awaits its answer. It needs no timer: Spark closes a connection that stays silent
 * for spark.shuffle.io.connectionTimeout, which fails the calls on it.
 */
final class Call implements RpcResponseCallback {
  /** The service answered with a failure message, as opposed to not answering. */
  static final class Refused extends IOException {
    private static final long serialVersionUID = 1;

    Refused(String reason) {
      super(reason);
    }
  }

  /** Fails only with an IOException. */
  final CompletableFuture<ByteBuffer> answer = new CompletableFuture<>();

  static Call send(TransportClient client, Message request) {
    Call call = new Call();
    client.sendRpc(request.buffer(), call);
    return call;
  }

  ByteBuffer await() throws IOException {
    try {
      return answer.get();
    } catch (ExecutionException e) {
      throw (IOException) e.getCause();
    } catch (InterruptedException e) {
      throw SparkCompat.rethrow(e); // Spark interrupts a task to kill it.
    }
  }

  @Override
  public void onSuccess(ByteBuffer response) {
    // Spark reuses the response's memory once this returns.
    ByteBuffer copy = ByteBuffer.allocate(response.remaining()).put(response);
    copy.flip();
    answer.complete(copy);
  }

  @Override
  public void onFailure(Throwable cause) {
    // Spark's client reports a failure message, and nothing else, as a plain RuntimeException.
    boolean refused = cause.getClass() == RuntimeException.class;
    answer.completeExceptionally(refused ? new Refused(cause.getMessage()) : new IOException(cause.toString(), cause));
  }
}
