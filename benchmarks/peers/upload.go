//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

const splicePeer = "splice"

// An uploadSetting is one way to run a client of uploads.
type uploadSetting struct {
	senders int // each with its own connection
	buffer  int // of net/http's reads, or of gRPC's messages
	dial    dialer
}

type dialer func(ctx context.Context, network, addr string) (net.Conn, error)

func (s uploadSetting) String() string {
	if s.buffer == 0 {
		return count(s.senders, "connection")
	}
	return fmt.Sprintf("%s, %d KiB", count(s.senders, "connection"), s.buffer/kib)
}

func uploadSettings(p peer) (settings []*uploadSetting) {
	buffers := []int{0}
	if p.client == grpcClient || p.client == httpClient {
		buffers = []int{256 * kib, 64 * kib, mib}
	}
	for _, buffer := range buffers {
		for _, senders := range []int{2, 1, 4} {
			settings = append(settings, &uploadSetting{senders: senders, buffer: buffer})
		}
	}
	return settings
}

// A sender uploads a receiver's original, one upload at a time.
type sender interface {
	send(ctx context.Context, number int) error
	io.Closer
}

func (l *lab) enterUploads(ctx context.Context, _ *row, w workload, p peer) (contestant, error) {
	r, err := l.startReceiver(ctx, p, w.shape)
	if err != nil {
		return nil, err
	}
	best, err := fastest(l, uploadSettings(p), longTries, func(s *uploadSetting) (float64, error) {
		sample, err := r.measure(ctx, *s, max(w.count/2, 1))
		return sample[report.Megabytes], err
	})
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	turn := func(ctx context.Context) (report.Sample, error) { return r.measure(ctx, *best, w.count) }
	return trial{setting: best.String(), measure: turn, close: r.close}, nil
}

func (l *lab) enterUploadsAtOnce(ctx context.Context, _ *row, w workload, p peer) (contestant, error) {
	r, err := l.startReceiver(ctx, p, w.shape)
	if err != nil {
		return nil, err
	}
	s := uploadSetting{senders: w.count}
	turn := func(ctx context.Context) (report.Sample, error) {
		g := newGate(w.count, w.shape.Bytes()/2)
		s.dial = g.dial
		sample, err := r.measure(ctx, s, w.count)
		if err != nil {
			return nil, err
		}
		sample[report.UploadsAtOnce] = float64(g.heldAtOnce())
		return sample, nil
	}
	return trial{setting: s.String(), measure: turn, close: r.close}, nil
}

// measure times so many uploads. It then checks what the server stored, and removes it.
func (r *receiver) measure(ctx context.Context, s uploadSetting, uploads int) (_ report.Sample, err error) {
	r.batch++
	senders := make([]sender, s.senders)
	for i := range senders {
		if senders[i], err = r.newSender(ctx, s); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, senders[i].Close()) }()
	}
	var elapsed, cpu time.Duration
	metered, err := r.server.meter(func() (int64, error) {
		group, ctx := errgroup.WithContext(ctx)
		cpuBefore, start := load.ProcessCPU(), time.Now()
		for i, sender := range senders {
			group.Go(func() (err error) {
				for number := i; number < uploads && err == nil; number += len(senders) {
					err = sender.send(ctx, number)
				}
				return err
			})
		}
		err := group.Wait()
		elapsed, cpu = time.Since(start), load.ProcessCPU()-cpuBefore
		return int64(uploads), err
	})
	if err != nil {
		return nil, err
	}
	return report.Sample{
		report.Megabytes: float64(uploads*len(r.original.bytes)) / 1e6 / elapsed.Seconds(), report.Memory: metered[report.Memory],
		report.UploadServerCPU: metered[report.ServerCPU] / 1e3, report.UploadClientCPU: millis(cpu) / float64(uploads),
	}, r.checkAndRemove(ctx, uploads)
}
