version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - (*github.com/sluice-shuffle/sluice.Writer).Abort
    staticcheck:
      # QF1008 would drop the names of embedded parts, which say whose method runs.
      checks: [all, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022, -QF1008]
    nolintlint:
      require-explanation: true
      require-specific: true
    forbidigo:
      forbid:
        - pattern: ^(fmt\.Print.*|print|println|log\.(Print|Fatal|Panic).*)$
          msg: libraries do not print
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: var-naming
    # The import rules of docs/architecture.md. Tests may import anything.
    depguard:
      rules:
        shuffle:
          files: ["${base-path}/shuffle/*.go", "!$test"]
          deny:
            - {pkg: github.com/sluice-shuffle/sluice, desc: shuffle imports nothing of ours}
        wire:
          files: ["${base-path}/wire/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-shuffle/sluice/shuffle]
          deny:
            - {pkg: github.com/sluice-shuffle/sluice, desc: wire imports only shuffle}
            - {pkg: net, desc: wire does no I/O}
            - {pkg: os, desc: wire does no I/O}
        blockstore:
          files: ["${base-path}/blockstore/**", "!$test"]
          deny:
            - {pkg: net, desc: blockstore has no network code}
            - {pkg: crypto/tls, desc: blockstore has no network code}
            - {pkg: github.com/sluice-shuffle/sluice/wire, desc: blockstore has no network code}
            - {pkg: github.com/sluice-shuffle/sluice/engine, desc: blockstore has no network code}
            - {pkg: github.com/sluice-shuffle/sluice/fetcher, desc: blockstore has no network code}
            - {pkg: github.com/sluice-shuffle/sluice/tracker, desc: blockstore has no network code}
            - {pkg: github.com/sluice-shuffle/sluice/internal/mux, desc: blockstore has no network code}
        engine:
          files: ["${base-path}/engine/**", "!$test"]
          deny:
            - {pkg: github.com/sluice-shuffle/sluice/tracker, desc: the tracker plugs into the engine}
            - {pkg: github.com/sluice-shuffle/sluice/fetcher, desc: the engine does not fetch}
        tracker:
          files: ["${base-path}/tracker/**", "!$test"]
          deny:
            - {pkg: github.com/sluice-shuffle/sluice/blockstore, desc: the tracker touches no outputs}
            - {pkg: github.com/sluice-shuffle/sluice/fetcher, desc: the tracker touches no outputs}
        tracker-alone:
          files: ["${base-path}/tracker/**", "!${base-path}/tracker/service/**", "!$test"]
          deny:
            - {pkg: github.com/sluice-shuffle/sluice/engine, desc: only tracker/service knows the engine}
        fetcher:
          files: ["${base-path}/fetcher/**", "!$test"]
          deny:
            - {pkg: github.com/sluice-shuffle/sluice/engine, desc: the fetcher works without a server}
        uploader:
          files: ["${base-path}/uploader/**", "!$test"]
          deny:
            - {pkg: github.com/sluice-shuffle/sluice/engine, desc: the uploader works without a server}
            - {pkg: github.com/sluice-shuffle/sluice/fetcher, desc: the uploader does not fetch}
        records:
          files: ["${base-path}/records/**", "!$test"]
          deny:
            - {pkg: github.com/sluice-shuffle/sluice/engine, desc: records sits above the transport}
            - {pkg: github.com/sluice-shuffle/sluice/wire, desc: records sits above the transport}
        libraries:
          files: ["$all", "!${base-path}/tools/**", "!${base-path}/metrics/**", "!${base-path}/benchmarks/**", "!$test"]
          deny:
            - {pkg: github.com/spf13, desc: only tools import CLI libraries}
            - {pkg: github.com/vbauerster/mpb, desc: only tools import CLI libraries}
            - {pkg: github.com/prometheus, desc: only tools and metrics import Prometheus}
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path: (_test\.go$|^tools/|^examples/|^benchmarks/)

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
