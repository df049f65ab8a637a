// Package benchmarks measures the fetcher and the engine together, on loopback
// and in one process:
//
//	go test -bench . ./benchmarks
//
// Most benchmarks have two sides, which take short turns so that both meet the same
// machine. An iteration is three turns of each, and a figure is the median of all
// turns; -benchtime 10x gives thirty. Before the turns, each side fetches every
// block once and every byte is checked.
//
// The comparison with other servers is the command in the peers directory.
package benchmarks
