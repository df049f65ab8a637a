package testbin

import (
	"os/exec"
	"syscall"
)

// dieWithParent leaves no server behind when a test binary crashes or times out.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
