package loadgen

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// serverCounters are sums over servers, and cover all their clients.
type serverCounters struct {
	sent, zeroCopy float64 // bytes
	cpu            float64 // seconds
	withCPU        int     // how many servers tell their CPU
	started        float64 // start times, whose sum changes when a server restarts
}

// scrape adds the counters of the running server whose HTTP address is addr.
func (s *serverCounters) scrape(ctx context.Context, addr string) error {
	const maxPage = 16 << 20
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/metrics", nil)
	if err != nil {
		return err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	found, page := false, bufio.NewScanner(io.LimitReader(response.Body, maxPage))
	for page.Scan() {
		line := page.Text()
		space := strings.LastIndexByte(line, ' ')
		value, err := strconv.ParseFloat(line[space+1:], 64)
		if space < 0 || err != nil {
			continue // a comment
		}
		switch family, labels, _ := strings.Cut(line[:space], "{"); family {
		case "sluice_engine_sent_bytes_total":
			found = true
			s.sent += value
			if strings.Contains(labels, `path="sendfile"`) || strings.Contains(labels, `path="splice"`) {
				s.zeroCopy += value
			}
		case "process_cpu_seconds_total":
			s.cpu += value
			s.withCPU++
		case "process_start_time_seconds":
			s.started += value
		}
	}
	if err := page.Err(); err != nil || found {
		return err
	}
	return fmt.Errorf("the answer (%s) has no counters of Sluice's", response.Status)
}
