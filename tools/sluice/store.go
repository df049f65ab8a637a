package main

import (
	"context"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// storeFlags are the flags of a command that opens a block store.
type storeFlags struct {
	flags *pflag.FlagSet
	blockstore.Options
}

func newStoreFlags(flags *pflag.FlagSet, dirUsage string) *storeFlags {
	f := &storeFlags{flags: flags}
	flags.StringArrayVar(&f.Dirs, "dir", nil, dirUsage)
	cli.SizeVar(flags, &f.MinFree, "min-free", 0, "free space that writers leave on each disk; 0 for none (default 1%, at most 256MiB)")
	flags.BoolVar(&f.Sync, "sync", false, "make commits and removals survive a loss of power")
	flags.DurationVar(&f.DiskTimeout, "disk-timeout", 0, "after which a silent disk counts as hung (default 30s)")
	return f
}

func tombstoneFlag(flags *pflag.FlagSet, ttl *time.Duration) {
	flags.DurationVar(ttl, "tombstone-ttl", 0, "how long the name of a removed shuffle or app stays taken; where there is a tracker, its setting holds (default 10m)")
}

func (f *storeFlags) options() blockstore.Options {
	options := f.Options
	if f.flags.Changed("min-free") && f.MinFree == 0 {
		options.MinFree = -1
	}
	return options
}

func (f *storeFlags) open(ctx context.Context) (*blockstore.Store, error) {
	store, err := blockstore.Open(ctx, f.options())
	return store, cli.Hint(err, "Check that each --dir is a directory that this user may use.")
}
