//go:build !linux

package testbin

import "os/exec"

func dieWithParent(*exec.Cmd) {}
