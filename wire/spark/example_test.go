package spark_test

import (
	"fmt"

	"github.com/sluice-shuffle/sluice/wire/spark"
)

func Example() {
	frame := spark.AppendRPC(nil, spark.RPCRequest, 9, &spark.FetchBlocks{
		App: "app-1", Executor: "0", Maps: []int64{5}, Counts: []int32{2}, Partitions: []int32{0, 3},
	})

	var header spark.Header
	var fetch spark.FetchBlocks
	n, err := header.Parse(frame)
	if err == nil {
		err = fetch.Decode(frame[n:][:header.BodyLen])
	}
	fmt.Println(header.ID, fetch.App, fetch.Chunks(), err)
	// Output: 9 app-1 2 <nil>
}
