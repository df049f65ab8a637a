//go:build linux

// Package profiled has a program that includes it write a CPU profile to the file
// server.pprof from one SIGUSR1 to the next, and print "profiled" after each.
package profiled

import (
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
)

func init() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for range signals {
			file, err := os.Create("server.pprof")
			if err == nil {
				err = pprof.StartCPUProfile(file)
			}
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println("profiled")
			<-signals
			pprof.StopCPUProfile()
			if err := file.Close(); err != nil {
				log.Fatal(err)
			}
			fmt.Println("profiled")
		}
	}()
}
