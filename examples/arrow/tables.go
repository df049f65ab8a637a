package main

import (
	"iter"
	"math/rand/v2"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/sluice-shuffle/sluice"
)

// A table is made-up input, and the shuffle that carries it. Its first column is the
// key that it is partitioned by.
type table struct {
	name             string
	id               sluice.ID
	maps, partitions int
	rowsPerMap       int
	columns          []arrow.Field
	row              func(number int64, random *rand.Rand) []any
}

var (
	// A broadcast is a shuffle with one partition, which every task reads.
	products = &table{
		name: "products", id: sluice.ID{App: "arrow", Shuffle: 0}, maps: 1, partitions: 1, rowsPerMap: 200,
		columns: []arrow.Field{integer("product"), text("category")},
		row: func(number int64, random *rand.Rand) []any {
			return []any{number, []string{"books", "games", "tools"}[random.IntN(3)]}
		},
	}
	customers = &table{
		name: "customers", id: sluice.ID{App: "arrow", Shuffle: 1}, maps: 3, partitions: 32, rowsPerMap: 3000,
		columns: []arrow.Field{integer("customer"), text("region")},
		row: func(number int64, random *rand.Rand) []any {
			return []any{number, []string{"north", "east", "south", "west"}[random.IntN(4)]}
		},
	}
	// Customer 13 places four orders in ten. Some orders match no customer or no product.
	orders = &table{
		name: "orders", id: sluice.ID{App: "arrow", Shuffle: 2}, maps: 24, partitions: customers.partitions, rowsPerMap: 20_000,
		columns: []arrow.Field{integer("customer"), integer("product"), integer("cents")},
		row: func(_ int64, random *rand.Rand) []any {
			customer := random.Int64N(10_000)
			if random.IntN(10) < 4 {
				customer = 13
			}
			return []any{customer, random.Int64N(210), random.Int64N(100_000)}
		},
	}
	tables = []*table{products, customers, orders}
)

func integer(name string) arrow.Field {
	return arrow.Field{Name: name, Type: arrow.PrimitiveTypes.Int64}
}

func text(name string) arrow.Field { return arrow.Field{Name: name, Type: arrow.BinaryTypes.String} }

func (t *table) schema() *arrow.Schema { return arrow.NewSchema(t.columns, nil) }

// scan yields the rows of one map, the same in each attempt. A batch is valid until
// the next.
func (t *table) scan(m int) iter.Seq[arrow.RecordBatch] {
	const batchRows = 8192
	return func(yield func(arrow.RecordBatch) bool) {
		random := rand.New(rand.NewPCG(uint64(t.id.Shuffle), uint64(m)))
		builder := array.NewRecordBuilder(memory.DefaultAllocator, t.schema())
		defer builder.Release()
		for first, more := 0, true; first < t.rowsPerMap && more; first += batchRows {
			for i := first; i < min(first+batchRows, t.rowsPerMap); i++ {
				appendRow(builder, t.row(int64(m*t.rowsPerMap+i), random))
			}
			batch := builder.NewRecordBatch()
			more = yield(batch)
			batch.Release()
		}
	}
}

func appendRow(builder *array.RecordBuilder, row []any) {
	for i, value := range row {
		switch column := builder.Field(i).(type) {
		case *array.Int64Builder:
			column.Append(value.(int64))
		case *array.StringBuilder:
			column.Append(value.(string))
		}
	}
}

func integers(batch arrow.RecordBatch, column int) []int64 {
	return batch.Column(column).(*array.Int64).Int64Values()
}
