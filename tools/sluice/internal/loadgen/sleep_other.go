//go:build !linux

package loadgen

import "time"

func sleepPrecisely(time.Duration) {}
