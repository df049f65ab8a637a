// Package parts shows, in its examples, each part of Sluice used without the
// others: with an engine's own tracker, own files, or own listener and dialer.
package parts
