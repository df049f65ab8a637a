// Package tracker knows where map outputs are.
//
// A [Registry] holds the state, in memory or also on disk. A [Client] makes the
// calls, to a Registry in the same process ([Registry.Client]) or to one that
// package tracker/service has put on a port ([NewClient]); both behave alike.
//
// A driver registers a shuffle, each map adds its status, and each reducer looks
// up its partitions. A lookup is one whole snapshot or an error: a map without
// an output is a [shuffle.MissingError], and a removed shuffle is
// [shuffle.ErrRemoved]. docs/tracker.md has the rules and the limits.
package tracker
