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

// sent is the bytes that servers have sent, to any client.
type sent struct{ all, zeroCopy float64 }

// sent sums the counters of the run's own servers and of those in Metrics.
func (config Config) sent(ctx context.Context, t target) (s sent, err error) {
	for _, e := range t.engines() {
		paths := e.Stats().Sent
		s.all += float64(paths.Total().Bytes)
		s.zeroCopy += float64(paths.ZeroCopy().Bytes)
	}
	for _, addr := range config.Metrics {
		if err := s.scrape(ctx, addr); err != nil {
			return s, fmt.Errorf("reading the metrics at %s: %w", addr, err)
		}
	}
	return s, nil
}

func (s *sent) scrape(ctx context.Context, addr string) error {
	const family, maxPage = "sluice_engine_sent_bytes_total{", 16 << 20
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
		if sample, ok := strings.CutPrefix(page.Text(), family); ok {
			labels, value, _ := strings.Cut(sample, "} ")
			n, err := strconv.ParseFloat(value, 64)
			if err != nil {
				return err
			}
			found, s.all = true, s.all+n
			if strings.Contains(labels, `path="sendfile"`) || strings.Contains(labels, `path="splice"`) {
				s.zeroCopy += n
			}
		}
	}
	if err := page.Err(); err != nil || found {
		return err
	}
	return fmt.Errorf("the answer (%s) has no counters of Sluice's", response.Status)
}
