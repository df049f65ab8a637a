// Package records moves keys and values through a shuffle: it partitions,
// encodes and compresses them into blocks, reads them back, and combines, groups
// or sorts them within a memory budget, spilling to disk beyond it.
//
// A [Schema] says how records become blocks; maps and reducers use the same one.
// Records go in and come out as a [Stream].
//
//	To get                 Map                Reducer            With no shuffle
//	the records            Schema.Write       Schema.Read
//	the records, by key    Schema.Write       Schema.ReadSorted
//	a result for each key  Aggregation.Write  Aggregation.Read   Aggregation.InPlace
//	each key's values      Grouping.Write     Grouping.Read      Grouping.InPlace
//
// Keys are hashed, compared and ordered by their encoded bytes, so any type with
// a [Codec] can be a key. Nothing here starts a goroutine or needs closing: a
// call has given back its memory and spill files when it returns.
package records
