//go:build !linux

package testenv

import "testing"

// LoopsRead reports whether files in dir are read on the event loops: never, here.
func LoopsRead(testing.TB, string) bool { return false }
