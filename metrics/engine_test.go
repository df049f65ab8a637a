package metrics

import (
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
)

func TestUploadMetrics(t *testing.T) {
	stats := engine.Stats{Transfers: 1, Uploads: engine.UploadStats{Active: 2, IndexBytes: 3, Done: 4, Failed: 5, SplicedBytes: 6, CopiedBytes: 7}}
	scrape(t, registryOf(newEngineCollector(func() engine.Stats { return stats }, Options{}))).want(t, series{
		"engine_transfers":                         1,
		"engine_active_uploads":                    2,
		"engine_upload_index_bytes":                3,
		"engine_uploads_total{result=done}":        4,
		"engine_uploads_total{result=failed}":      5,
		"engine_received_bytes_total{path=splice}": 6,
		"engine_received_bytes_total{path=copy}":   7,
	})
}
