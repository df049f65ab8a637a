//go:build !linux

package rival

import "os"

func preallocate(*os.File, int64) {}
