package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"slices"
	"strings"

	"github.com/sluice-shuffle/sluice/internal/replica"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/loadgen"
)

const (
	maxBenchNodes = 256
	maxBenchTasks = 10_000
	// minWriteBuffer is the least that a block store's writer accepts.
	minWriteBuffer = 4 << 10
)

// configure turns the flags into a run's configuration. Any error is bad usage.
func (b *bench) configure() (err error) {
	c := &b.config
	c.Spark, c.Write, c.Read = b.protocol == sparkProtocol, b.role != "read", b.role != "write"
	c.Addrs, c.Tracker, c.Store = b.addrs, b.trackerAddr, b.store.options()
	c.Mode, c.Writing.RandomOrder = loadgen.Mode(b.mode), b.writeOrder == loadgen.RandomOrder
	if b.upload || b.flags.Changed("copies") {
		c.Writing.Copies = b.copies
	}
	if c.Mode == loadgen.ShuffleMode && !b.flags.Changed("concurrency") {
		c.Load.Concurrency = 1
	}
	if err := cmp.Or(b.checkValues(), b.checkConflicts(), b.nameShuffle()); err != nil {
		return err
	}
	if _, err := fmt.Sscanf(b.writer+"\n", "%d/%d\n", &c.Writer, &c.Writers); err != nil || c.Writer < 1 || c.Writer > c.Writers {
		return fmt.Errorf("--writer %q is not of the form I/N, with I from 1 to N", b.writer)
	}
	c.Writer--
	for _, addr := range c.Metrics {
		if err := cli.CheckAddr("--metrics", addr); err != nil {
			return err
		}
	}

	apart, servers := b.role != "both", cmp.Or(len(c.Addrs), c.Nodes)
	switch {
	case apart && b.shuffle == "":
		return errors.New("--role needs --shuffle, the name that writers and readers share")
	case apart && len(c.Addrs) == 0 && (c.Write && c.Writing.Copies == 0 || c.Spark):
		return errors.New("this --role needs --addr")
	case c.Writers > 1 && (c.Read || c.Spark):
		return errors.New("--writer is for --role write on the native protocol")
	case c.ReadBytes > 0 && c.ReadBytes < shuffle.PieceSize || b.options.MaxBytesPerAddress > 0 && b.options.MaxBytesPerAddress < shuffle.PieceSize:
		return errors.New("--max-bytes-per-address and --max-bytes-per-read must be at least 1MiB")
	case c.SparkCrypto > 0 && !c.Spark:
		return errors.New("--spark-crypto needs --protocol spark")
	case c.Spark:
		err = b.configureSpark()
	case apart && b.trackerAddr == "":
		return errors.New("--role needs --tracker")
	case c.Write && c.Writing.Copies == 0 && len(c.Addrs) > 0 && len(c.Store.Dirs) != len(c.Addrs):
		return errors.New("give one --dir for each --addr: a directory on this host that the service serves; or give --upload")
	}
	c.Workload = c.Workload.Fit(servers * c.Writers)
	return cmp.Or(err, c.Workload.Validate(), c.Load.Validate())
}

func (b *bench) configureSpark() error {
	c := &b.config
	secret, err := b.sparkSecret.Text()
	if c.SparkSecret = []byte(secret); len(b.sparkDirs) > 0 {
		c.Store.Dirs = b.sparkDirs
	}
	switch {
	case err != nil:
		return err
	case c.SparkCrypto > 2 || c.SparkCrypto > 0 && secret == "":
		return errors.New("--spark-crypto takes 1 or 2, and needs --spark-secret-file")
	case c.Shuffle.Shuffle > math.MaxInt32:
		return errors.New("--shuffle: Spark's shuffle numbers have 31 bits")
	}
	return nil
}

// nameShuffle chooses the name of the run's shuffle, or of its first.
func (b *bench) nameShuffle() error {
	c := &b.config
	key, err := b.secret.Key()
	switch {
	case err != nil:
		return err
	case b.shuffle != "":
		if c.Shuffle, err = shuffle.ParseID(b.shuffle); err != nil {
			return fmt.Errorf("--shuffle: %w", err)
		}
	case key.App() == "":
		c.Shuffle = shuffle.ID{App: "bench-" + strings.ToLower(rand.Text()[:8])}
	default:
		// An app's key opens no other app, so keep clear of that app's own numbers.
		// Spark's have 31 bits; a run of many shuffles needs a wider choice.
		choices := 1 << 30
		if c.Mode != loadgen.ReadMode {
			choices = math.MaxInt >> 12
		}
		c.Shuffle = shuffle.ID{App: key.App(), Shuffle: 1<<30 + mathrand.IntN(choices)}
	}
	return nil
}

// checkValues refuses what a flag cannot be set to.
func (b *bench) checkValues() error {
	c := &b.config
	addrs := len(slices.Compact(slices.Sorted(slices.Values(c.Addrs))))
	switch {
	case c.Mode != loadgen.ReadMode && c.Mode != loadgen.WriteMode && c.Mode != loadgen.ShuffleMode:
		return fmt.Errorf("--mode takes read, write or shuffle, not %q", b.mode)
	case b.protocol != nativeProtocol && !c.Spark:
		return fmt.Errorf("--protocol takes native or spark, not %q", b.protocol)
	case b.role != "both" && c.Write && c.Read:
		return fmt.Errorf("--role takes write, read or both, not %q", b.role)
	case b.writeOrder != loadgen.PartitionOrder && !c.Writing.RandomOrder:
		return fmt.Errorf("--write-order takes partition or random, not %q", b.writeOrder)
	case c.Nodes < 1 || c.Nodes > maxBenchNodes:
		return fmt.Errorf("--nodes must be from 1 to %d", maxBenchNodes)
	case c.Tasks < 1 || c.Tasks > maxBenchTasks:
		return fmt.Errorf("--tasks must be from 1 to %d", maxBenchTasks)
	case c.Mode == loadgen.ShuffleMode && c.Load.Concurrency > maxBenchTasks/c.Tasks:
		return fmt.Errorf("--concurrency times --tasks must be at most %d", maxBenchTasks)
	case c.Writing.MaxBytes > 0 && c.Writing.MaxBytes < minWriteBuffer:
		return errors.New("--max-bytes-per-write must be at least 4KiB")
	case b.copies < 1 || b.copies > replica.MaxCopies:
		return fmt.Errorf("--copies must be from 1 to %d", replica.MaxCopies)
	case addrs > 0 && c.Writing.Copies > addrs:
		return fmt.Errorf("--copies %d needs as many different --addr, not %d", b.copies, addrs)
	case c.StartsNodes() && c.Writing.Copies > c.Nodes:
		return fmt.Errorf("--copies %d needs as many --nodes, not %d", b.copies, c.Nodes)
	}
	return nil
}

// checkConflicts refuses a flag that another would leave without effect.
func (b *bench) checkConflicts() error {
	c := &b.config
	const writing = "write-order record-size max-bytes-per-write upload copies node-memory"
	uploads, mode := c.Writing.Copies > 0, "--mode "+b.mode
	uploadFlag := "--copies"
	if b.upload {
		uploadFlag = "--upload"
	}
	for _, rule := range []struct {
		applies bool
		setting string
		refused string
	}{
		{c.Spark && c.Mode != loadgen.ReadMode, mode, "protocol"},
		{c.Spark, "--protocol spark", writing},
		{b.role != "both" && c.Mode != loadgen.ReadMode, mode, "role"},
		{!c.Write, "--role read", writing + " tasks"},
		{c.Mode != loadgen.ReadMode, mode, "shuffle writer"},
		{c.Mode != loadgen.ShuffleMode, mode, "pipelined"},
		{c.Mode == loadgen.WriteMode, mode, "tasks"},
		{!c.Writing.RandomOrder, "--write-order partition", "max-bytes-per-write"},
		{len(c.Addrs) > 0, "--addr", "node-memory"},
		{c.Tracker != "", "--tracker", "node-memory"},
		{uploads, uploadFlag, "node-memory"},
		{uploads && !c.StartsNodes(), uploadFlag + " to running servers", "nodes dir sync min-free disk-timeout"},
	} {
		for name := range strings.FieldsSeq(rule.refused) {
			flag := b.flags.Lookup(name)
			if rule.applies && flag.Changed && flag.Value.String() != "false" {
				return fmt.Errorf("--%s does not go with %s", name, rule.setting)
			}
		}
	}
	return nil
}
