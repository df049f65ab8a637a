package status

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// needTool finds one of the programs on PATH, or skips the test.
func needTool(t *testing.T, howTo string, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("SLUICE_TEST_REQUIRE") == "1" {
		t.Fatalf("%s is not on PATH: %s", names[0], howTo)
	}
	t.Skipf("%s is not on PATH: %s", names[0], howTo)
	return ""
}

// A browser is one tab of a headless Chromium, driven by its DevTools protocol on a
// pair of pipes.
type browser struct {
	t       *testing.T
	to      *os.File
	replies chan message
	session string
	calls   int

	mu     sync.Mutex
	events []message
}

type message struct {
	ID     int
	Method string
	Params json.RawMessage
	Result json.RawMessage
	Error  json.RawMessage
}

type object = map[string]any

func openBrowser(t *testing.T) *browser {
	t.Helper()
	if testing.Short() || runtime.GOOS == "windows" {
		t.Skip("the browser tests do not run with -short, or on Windows")
	}
	path := needTool(t, "install it, as with apt-get install chromium", "chromium", "chromium-browser", "google-chrome")
	dir, err := os.MkdirTemp("", "browser") // short, for Chromium's sockets
	must(t, err)
	t.Cleanup(func() {
		testenv.Until(t, "the browser's helpers have let go of its profile", func() bool { return os.RemoveAll(dir) == nil })
	})
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--hide-scrollbars", "--remote-debugging-pipe", "--user-data-dir=" + filepath.Join(dir, "profile"),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	theirInput, to, err := os.Pipe()
	must(t, err)
	from, theirOutput, err := os.Pipe()
	must(t, err)
	cmd := exec.Command(path, args...)
	cmd.ExtraFiles = []*os.File{theirInput, theirOutput}
	cmd.Env = append(os.Environ(), "TMPDIR="+dir, "XDG_CONFIG_HOME="+dir, "XDG_CACHE_HOME="+dir)
	must(t, cmd.Start())
	_, _ = theirInput.Close(), theirOutput.Close()

	b := &browser{t: t, to: to, replies: make(chan message, 1)}
	go b.listen(bufio.NewReader(from))
	t.Cleanup(func() {
		_ = to.Close() // which ends it
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_, _ = cmd.Wait(), from.Close()
	})

	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Network", "Runtime", "Log"} {
		b.call(domain+".enable", object{}, nil)
	}
	return b
}

func (b *browser) listen(from *bufio.Reader) {
	defer close(b.replies)
	for {
		var m message
		text, err := from.ReadBytes(0)
		if err != nil || json.Unmarshal(text[:len(text)-1], &m) != nil {
			return
		}
		if m.ID != 0 {
			b.replies <- m
			continue
		}
		b.mu.Lock()
		b.events = append(b.events, m)
		b.mu.Unlock()
	}
}

func (b *browser) call(method string, params object, result any) {
	b.t.Helper()
	b.calls++
	request := object{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	text, err := json.Marshal(request)
	must(b.t, err)
	_, err = b.to.Write(append(text, 0))
	must(b.t, err)
	select {
	case reply, ok := <-b.replies:
		if !ok || reply.Error != nil {
			b.t.Fatalf("%s: the browser has exited, or says %s", method, reply.Error)
		}
		if result != nil {
			must(b.t, json.Unmarshal(reply.Result, result))
		}
	case <-time.After(time.Minute):
		b.t.Fatalf("%s: the browser does not answer", method)
	}
}

func (b *browser) visit(url string) { b.call("Page.navigate", object{"url": url}, nil) }

// eval returns an expression's value, or its exception, as text. In it, all(selector)
// lists elements, and text(selector) is the visible text of the first.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	var reply struct{ Result struct{ Value string } }
	b.call("Runtime.evaluate", object{"expression": fmt.Sprintf(`{
		const all = s => [...document.querySelectorAll(s)];
		const text = s => all(s)[0]?.checkVisibility() ? all(s)[0].innerText : "";
		try { String(%s) } catch (e) { String(e) }
	}`, expression)}, &reply)
	return reply.Result.Value
}

// await waits until an expression has a value.
func (b *browser) await(expression, want string) {
	b.t.Helper()
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(time.Minute); b.eval(expression) != want; <-tick.C {
		if time.Now().After(deadline) {
			b.t.Fatalf("%s is %q, want %q\nfaults: %q\npage: %s", expression, b.eval(expression), want, b.faults(), b.eval(`text("body")`))
		}
	}
}

func (b *browser) awaitText(selector, part string) {
	b.t.Helper()
	b.await(fmt.Sprintf("text(%q).includes(%q)", selector, part), "true")
}

func (b *browser) view(width int, scheme string) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
	b.await("innerWidth", fmt.Sprint(width))
}

// screenshot saves the page, for a person to look at, if SLUICE_TEST_SCREENSHOTS
// names a directory.
func (b *browser) screenshot(name string) {
	if dir := os.Getenv("SLUICE_TEST_SCREENSHOTS"); dir != "" {
		var shot struct{ Data []byte }
		b.call("Page.captureScreenshot", object{"captureBeyondViewport": true}, &shot)
		must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), shot.Data, 0o666))
	}
}

func (b *browser) eachEvent(f func(message)) {
	b.mu.Lock()
	events := slices.Clone(b.events)
	b.mu.Unlock()
	for _, event := range events {
		f(event)
	}
}

func (b *browser) requests() (urls []string) {
	b.eachEvent(func(m message) {
		if m.Method == "Network.requestWillBeSent" {
			var params struct{ Request struct{ URL string } }
			must(b.t, json.Unmarshal(m.Params, &params))
			urls = append(urls, params.Request.URL)
		}
	})
	return urls
}

// faults lists exceptions, dialogs and the console, where breaches of the policy go.
// Failed requests are left out, since the tests stop servers.
func (b *browser) faults() (faults []string) {
	b.eachEvent(func(m message) {
		switch m.Method {
		case "Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Page.javascriptDialogOpening", "Log.entryAdded":
			var params struct{ Entry struct{ Source string } }
			if must(b.t, json.Unmarshal(m.Params, &params)); params.Entry.Source != "network" {
				faults = append(faults, string(m.Params))
			}
		}
	})
	return faults
}
