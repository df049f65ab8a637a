package blockstore

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/sluice-shuffle/sluice/blockstore/internal/paging"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// List returns the first limit outputs in scope that sort after the given one,
// in the order of [shuffle.OutputID.Compare]. The zero OutputID sorts before all.
//
// It reads only the footer of each index. It fails if any disk cannot be read,
// rather than pass part of the store off as the whole; but a listing of
// everything passes over directories that the process may not enter.
//
// Pages that follow each other from the zero OutputID hold every output that was
// there throughout. They may lack one that was committed after the first page.
func (s *Store) List(ctx context.Context, scope shuffle.Scope, after shuffle.OutputID, limit int) ([]shuffle.OutputInfo, error) {
	if err := scope.Validate(); err != nil {
		return nil, err
	}
	if limit < 1 {
		return nil, shuffle.ErrInvalid.Errorf("the limit of a listing is %d; it must be at least 1", limit)
	}
	ctx = bounded(ctx)
	return s.pages.Page(scope, after, limit, func() ([]shuffle.OutputInfo, error) {
		// The table comes first, so that an output that moves to disk is not missed.
		known := page{store: s, scope: scope, after: after, limit: limit}
		if err := known.fillFromTable(ctx); err != nil || s.opts.Private {
			return known.infos, err
		}
		p := page{store: s, scope: scope, after: after, limit: limit}
		if err := p.fill(ctx); err != nil {
			return nil, err
		}
		for _, d := range s.disks {
			if err := d.do(ctx, d.mounted); err != nil {
				return nil, d.report(err)
			}
		}
		return mergePages(known.infos, p.infos, limit), nil
	})
}

// mergePages returns the first limit outputs of two pages. Of a name that both have,
// it takes the first page's.
func mergePages(a, b []shuffle.OutputInfo, limit int) []shuffle.OutputInfo {
	if len(a) == 0 {
		return b
	}
	all := append(a, b...)
	slices.SortStableFunc(all, func(a, b shuffle.OutputInfo) int { return a.ID.Compare(b.ID) })
	all = slices.CompactFunc(all, func(a, b shuffle.OutputInfo) bool { return a.ID == b.ID })
	return all[:min(len(all), limit)]
}

// A page is the answer to one call of List, as it is gathered.
type page struct {
	store *Store
	scope shuffle.Scope
	after shuffle.OutputID
	limit int
	infos []shuffle.OutputInfo
}

// An entry is an app, a shuffle or an output, and a disk that has its name.
type entry[T any] struct {
	name T
	disk *disk
}

func (p *page) full() bool { return len(p.infos) == p.limit }

// tableDir stands for the table among the directories of a listing.
var tableDir = shuffle.OutputScope(shuffle.OutputID{})

func (p *page) fillFromTable(ctx context.Context) error {
	s := p.store
	if err := s.ready(ctx); err != nil {
		return err
	}
	ids, _ := paging.Read(&s.pages, p.scope, tableDir, func() ([]shuffle.OutputID, error) { return s.table.outputs(p.scope), nil })
	start, found := slices.BinarySearchFunc(ids, p.after, shuffle.OutputID.Compare)
	if found {
		start++
	}
	for i := start; i < len(ids) && !p.full(); i++ {
		id := ids[i]
		if r, _ := s.table.find(id); r.inMemory() {
			x := r.memory.Index()
			p.infos = append(p.infos, shuffle.OutputInfo{
				ID: id, Content: x.Content, Partitions: len(x.Blocks), Bytes: int64(len(r.memory.Data())), Modified: r.committed.Round(0),
			})
		} else if err := p.addFrom(ctx, id, slices.SortedFunc(slices.Values(s.disks), byScore(id))...); err != nil {
			p.infos = nil
			return err
		}
	}
	return nil
}

// addFrom adds an output as the first of the disks that has it describes it.
func (p *page) addFrom(ctx context.Context, id shuffle.OutputID, disks ...*disk) error {
	for _, d := range disks {
		info, err := call(ctx, d, func() (shuffle.OutputInfo, error) { return d.describe(id) }, nil)
		if err == nil {
			p.infos = append(p.infos, info)
		}
		if !isMissing(err) {
			return d.report(err)
		}
	}
	return nil
}

func (p *page) fill(ctx context.Context) error {
	apps, err := readAll(ctx, p, shuffle.Scope{}, strings.Compare, func(d *disk) ([]string, error) { return d.apps(p.scope) })
	if err != nil {
		return err
	}
	return eachFrom(p, apps, p.after.App, strings.Compare, func(app string, _ []entry[string]) error { return p.addApp(ctx, app) })
}

func (p *page) addApp(ctx context.Context, app string) error {
	ids, err := readAll(ctx, p, shuffle.AppScope(app), compareShuffles, func(d *disk) ([]shuffle.ID, error) { return d.shuffles(app, p.scope) })
	if err != nil {
		return err
	}
	var from shuffle.ID
	if app == p.after.App {
		from = p.after.ID
	}
	return eachFrom(p, ids, from, compareShuffles, func(id shuffle.ID, _ []entry[shuffle.ID]) error { return p.addShuffle(ctx, id) })
}

func (p *page) addShuffle(ctx context.Context, id shuffle.ID) error {
	compare := shuffle.OutputID.Compare
	outputs, err := readAll(ctx, p, shuffle.ShuffleScope(id), compare, func(d *disk) ([]shuffle.OutputID, error) { return d.outputs(id, p.scope) })
	if err != nil {
		return err
	}
	return eachFrom(p, outputs, p.after, compare, func(id shuffle.OutputID, copies []entry[shuffle.OutputID]) error {
		if id == p.after {
			return nil
		}
		disks := make([]*disk, len(copies))
		for i, c := range copies {
			disks[i] = c.disk
		}
		return p.addFrom(ctx, id, disks...)
	})
}

// readAll returns the sorted entries of one directory on all disks.
func readAll[T any](ctx context.Context, p *page, dir shuffle.Scope, compare func(a, b T) int, read func(*disk) ([]T, error)) ([]entry[T], error) {
	_, scopeIsNamed := p.scope.App()
	_, dirIsNamed := dir.App()
	return paging.Read(&p.store.pages, p.scope, dir, func() (entries []entry[T], _ error) {
		for _, d := range p.store.disks {
			names, err := call(ctx, d, func() ([]T, error) { return read(d) }, nil)
			passOver := dirIsNamed && !scopeIsNamed && errors.Is(err, fs.ErrPermission)
			if err != nil && !passOver {
				return nil, d.report(err)
			}
			for _, name := range names {
				entries = append(entries, entry[T]{name, d})
			}
		}
		slices.SortFunc(entries, func(a, b entry[T]) int {
			if order := compare(a.name, b.name); order != 0 {
				return order
			}
			return slices.Index(p.store.disks, a.disk) - slices.Index(p.store.disks, b.disk)
		})
		return entries, nil
	})
}

// eachFrom visits each name that does not sort before from, with its entries,
// until the page is full.
func eachFrom[T comparable](p *page, entries []entry[T], from T, compare func(a, b T) int, visit func(T, []entry[T]) error) error {
	start, _ := slices.BinarySearchFunc(entries, from, func(e entry[T], from T) int { return compare(e.name, from) })
	for start < len(entries) && !p.full() {
		name, end := entries[start].name, start+1
		for end < len(entries) && entries[end].name == name {
			end++
		}
		if err := visit(name, entries[start:end]); err != nil {
			return err
		}
		start = end
	}
	return nil
}

func (d *disk) describe(id shuffle.OutputID) (shuffle.OutputInfo, error) {
	info := shuffle.OutputInfo{ID: id}
	file, err := d.fs.Open(outputFile(id, indexSuffix))
	if errors.Is(err, fs.ErrPermission) {
		return info, nil
	} else if err != nil {
		return info, err
	}
	defer file.Close()
	if info.Modified = file.Modified; file.Size < footerSize {
		return info, nil
	}
	var b [footerSize]byte
	if err := file.ReadFull(b[:], file.Size-footerSize); err != nil {
		return info, err
	}
	if f, err := parseFooter(b[:], file.Size); err == nil {
		info.Content, info.Partitions, info.Bytes = f.content, f.partitions, f.dataLength
	}
	return info, nil
}
