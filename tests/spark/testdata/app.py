"""A Spark application that runs one step for each line of its input.

Arguments: a scratch directory, then settings as key=value. A step checks its own
result. It is answered by a line that starts with "= " and holds what Spark's
counters gained meanwhile, or with "! " for an exception.
"""

import collections
import glob
import json
import operator
import os
import random
import signal
import sys
import time
import traceback
import urllib.request

from pyspark import SparkConf, StorageLevel
from pyspark.sql import SparkSession, functions as F

scratch = sys.argv[1]
conf = SparkConf().setAll([arg.split("=", 1) for arg in sys.argv[2:]])
spark = SparkSession.builder.config(conf=conf).getOrCreate()
sc = spark.sparkContext
MAPS = 6
kept = {}


def until(what, reached):
    deadline = time.monotonic() + 200
    while not reached():
        assert time.monotonic() < deadline, "gave up waiting until " + what
        time.sleep(0.05)


def rest(path):
    sc._jsc.sc().listenerBus().waitUntilEmpty()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{sc.uiWebUrl}/api/v1/applications/{sc.applicationId}/{path}") as reply:
        return json.load(reply)


def executors():
    return {e["id"] for e in rest("executors")} - {"driver"}


def counters():
    total = collections.Counter()
    for stage in rest("stages"):
        total["Remote"] += stage["shuffleRemoteBytesRead"]
        total["ToDisk"] += stage["shuffleRemoteBytesReadToDisk"]
        total["Local"] += stage["shuffleLocalBytesRead"]
        total["Retried"] += stage["attemptId"] + stage["numFailedTasks"] + (stage["status"] == "FAILED")
    return total


def pairs(part):
    return [(i * 7919 % 1009, i) for i in range(part * 5000, (part + 1) * 5000)]


def sums():
    total = collections.Counter()
    for part in range(MAPS):
        for key, value in pairs(part):
            total[key] += value
    return dict(total)


def counted(name):
    """Returns the pairs as an RDD that leaves a mark each time a task computes it."""
    path = os.path.join(scratch, name)

    def compute(part):
        with open(path, "a") as marks:
            marks.write(".")
        return pairs(part)

    return sc.parallelize(range(MAPS), MAPS).flatMap(compute)


def ran_once(name):
    runs = os.path.getsize(os.path.join(scratch, name))
    assert runs == MAPS, f"{MAPS} tasks of {name} ran {runs} times"


def files(pattern):
    return glob.glob(os.path.join(conf.get("spark.local.dir").split(",")[0], "..", "*", "**", pattern), recursive=True)


def start():
    until("two executors run", lambda: len(executors()) == 2)


def sql():
    left = spark.range(0, 60000, 1, MAPS).select((F.col("id") % 997).alias("k"), F.col("id").alias("v"))
    right = spark.range(0, 2991, 1, 4).select((F.col("id") % 997).alias("k"), F.col("id").alias("w"))
    query = left.join(right, "k").groupBy((F.col("k") % 13).alias("g")).agg(F.sum(F.col("v") * F.col("w")))
    want = collections.Counter()
    for v in range(60000):
        k = v % 997
        want[k % 13] += v * (3 * k + 3 * 997)
    assert dict(query.collect()) == dict(want)
    # Coalesced partitions are what make Spark fetch in batches.
    assert "coalesced" in query._jdf.queryExecution().executedPlan().toString()


def rdd():
    source = sc.parallelize(range(MAPS), MAPS).flatMap(pairs)
    assert source.reduceByKey(operator.add, 4).collectAsMap() == sums()
    ordered = source.map(lambda kv: (kv[1] * 7919 % 30011, kv[0])).sortByKey(numPartitions=4).collect()
    assert ordered == sorted((v * 7919 % 30011, k) for part in range(MAPS) for k, v in pairs(part))


def large():
    def blobs(part):
        return [(i, random.Random(part * 100 + i).randbytes(256 << 10)) for i in range(8)]

    got = sc.parallelize(range(MAPS), MAPS).flatMap(blobs).partitionBy(2).collect()
    assert sorted(got) == sorted(blob for part in range(MAPS) for blob in blobs(part))


def write():
    before = set(files("shuffle_*"))
    kept["shuffled"] = counted("map").reduceByKey(operator.add, 4)
    sc.runJob(kept["shuffled"], lambda rows: [], [0])
    kept["files"] = set(files("shuffle_*")) - before
    assert len(kept["files"]) == 3 * MAPS, kept["files"]  # data, index and checksums


def cache():
    kept["cached"] = counted("cache").persist(StorageLevel.DISK_ONLY)
    kept["cached"].count()
    assert len(files("rdd_*")) == MAPS


def kill():
    """Kills the executors, which are children of this application's own JVM."""
    old, killed = executors(), 0
    for path in glob.glob("/proc/[0-9]*"):
        try:
            with open(path + "/stat") as stat, open(path + "/cmdline") as cmdline:
                parent, command = int(stat.read().rpartition(")")[2].split()[1]), cmdline.read()
        except OSError:
            continue
        if parent == sc._gateway.proc.pid and "CoarseGrainedExecutorBackend" in command:
            os.kill(int(os.path.basename(path)), signal.SIGKILL)
            killed += 1
    assert killed == len(old) == 2
    until("new executors have taken over", lambda: len(now := executors()) == 2 and not now & old)


def idle():
    until("dynamic allocation has removed every executor", lambda: not executors())


def read():
    assert kept["shuffled"].collectAsMap() == sums()
    ran_once("map")


def read_cache():
    assert kept["cached"].collect() == [pair for part in range(MAPS) for pair in pairs(part)]
    ran_once("cache")


def read_gated():
    """The first reducers say that they have their input, and wait for the gate."""

    def pause(rows):
        rows = list(rows)
        open(os.path.join(scratch, "reducing"), "w").close()
        until("the gate opens", lambda: os.path.exists(os.path.join(scratch, "gate")))
        return rows

    assert kept["shuffled"].mapPartitions(pause).collectAsMap() == sums()
    ran_once("map")


def release():
    """The executors that wrote these files are dead, so only the service can delete them."""
    assert all(map(os.path.exists, kept["files"]))
    kept["shuffled"].cleanShuffleDependencies(blocking=True)
    kept["cached"].unpersist(blocking=True)
    until("the files are gone", lambda: not any(map(os.path.exists, kept["files"])) and not files("rdd_*"))


for line in sys.stdin:
    try:
        before = counters()
        globals()[line.strip()]()
        print("=", json.dumps(counters() - before), flush=True)
    except Exception:
        print("!", json.dumps(traceback.format_exc()), flush=True)
spark.stop()
