package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
)

// TestScripts runs testdata/script. Beside testscript's own commands there are:
//
//	sluice ARGS...        run the command; after "!" it must exit with 1
//	usage ARGS...         the same, and it must exit with 2
//	start NAME ARGS...    start a server on a free port, and set $NAME to its address
//	quit NAME             end it with SIGTERM, and keep its log in NAME.log
//	crash NAME            end it as kill -9 does
//	restart NAME          crash it, and start it again at the same address
//	flip FILE OFFSET      change one bit
func TestScripts(t *testing.T) {
	binary := testbin.Path(t)
	type scriptKey struct{}
	type script struct {
		tb      testing.TB
		servers map[string]*testbin.Server
	}
	run := func(ts *testscript.TestScript, want int, args []string) {
		code, err := 0, ts.Exec(binary, args...)
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			code = exit.ExitCode()
		} else {
			ts.Check(err)
		}
		if code != want {
			ts.Fatalf("exit code %d; want %d", code, want)
		}
	}
	server := func(ts *testscript.TestScript, name string) *testbin.Server {
		return ts.Value(scriptKey{}).(script).servers[name]
	}
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", "script"),
		Setup: func(env *testscript.Env) error {
			state := script{env.T().(testing.TB), map[string]*testbin.Server{}}
			env.Values[scriptKey{}] = state
			env.Defer(func() {
				for _, s := range state.servers {
					s.Kill()
				}
			})
			env.Setenv("SLUICE_RETRIES", "0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"sluice": func(ts *testscript.TestScript, neg bool, args []string) {
				run(ts, map[bool]int{false: 0, true: 1}[neg], args)
			},
			"usage": func(ts *testscript.TestScript, _ bool, args []string) { run(ts, 2, args) },
			"start": func(ts *testscript.TestScript, _ bool, args []string) {
				state := ts.Value(scriptKey{}).(script)
				cmd := testbin.Command(state.tb, append([]string{args[1], "--listen", "127.0.0.1:0"}, args[2:]...)...)
				cmd.Dir = ts.MkAbs(".")
				state.servers[args[0]] = testbin.StartCommand(state.tb, cmd)
				ts.Setenv(args[0], state.servers[args[0]].Addr)
				ts.Setenv(args[0]+"_HTTP", state.servers[args[0]].HTTP)
			},
			"quit": func(ts *testscript.TestScript, _ bool, args []string) {
				result := server(ts, args[0]).Stop()
				if result.Code != 0 {
					ts.Fatalf("exit code %d after SIGTERM", result.Code)
				}
				ts.Check(os.WriteFile(ts.MkAbs(args[0]+".log"), []byte(result.Stderr), 0o600))
			},
			"crash":   func(ts *testscript.TestScript, _ bool, args []string) { server(ts, args[0]).Kill() },
			"restart": func(ts *testscript.TestScript, _ bool, args []string) { server(ts, args[0]).Restart() },
			"flip": func(ts *testscript.TestScript, _ bool, args []string) {
				offset, err := strconv.Atoi(args[1])
				ts.Check(err)
				content := []byte(ts.ReadFile(args[0]))
				content[offset] ^= 1
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), content, 0o600))
			},
		},
	})
}
