package shuffle_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func blockError(cause error) *shuffle.BlockError {
	return &shuffle.BlockError{
		Block:    shuffle.ID{App: "app", Shuffle: 1}.Output(2, 3).Block(4),
		Location: shuffle.Location{Executor: "e", Addr: "h:1", Service: true}, Content: math.MaxUint64, Err: cause,
	}
}

func throughGob(from, to any) error {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(from); err != nil {
		return err
	}
	return gob.NewDecoder(&b).Decode(to)
}

func throughJSON(from, to any) error {
	b, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(b, to)
}

func TestErrorsTravel(t *testing.T) {
	type reply struct {
		Block, None *shuffle.BlockError
		Missing     *shuffle.MissingError
	}
	targets := []error{context.Canceled, context.DeadlineExceeded}
	for kind := shuffle.ErrInternal; kind <= shuffle.ErrIO; kind++ {
		targets = append(targets, kind)
	}
	causes := append([]error{
		nil, os.ErrClosed, shuffle.Kind(200),
		shuffle.ErrLost.Errorf("out of reach: %w", shuffle.ErrUnavailable.Errorf("%w", context.DeadlineExceeded)),
		shuffle.ErrIO.Errorf("%w", shuffle.ErrLost),
	}, targets...)
	for name, through := range map[string]func(from, to any) error{"gob": throughGob, "json": throughJSON} {
		for _, cause := range causes {
			sent, got := reply{Block: blockError(cause), Missing: &shuffle.MissingError{Maps: []int{0, 7}, Lost: true}}, reply{}
			testenv.Must(t, through(sent, &got))
			err := fmt.Errorf("task: %w", got.Block)
			block, _ := errors.AsType[*shuffle.BlockError](err)
			if *block != *blockError(block.Err) || block.Error() != sent.Block.Error() || shuffle.KindOf(err).Name() != shuffle.KindOf(sent.Block).Name() {
				t.Errorf("%s: %v came back as %v, of kind %v", name, sent.Block, block, shuffle.KindOf(err))
			}
			for _, target := range targets {
				if errors.Is(err, target) != errors.Is(sent.Block, target) {
					t.Errorf("%s: %v differs in matching %v", name, cause, target)
				}
			}
			if got.None != nil || got.Missing.Error() != sent.Missing.Error() {
				t.Errorf("%s: got %+v", name, got)
			}
		}
	}
}

func TestARegisteredBlockErrorTravelsInAnInterface(t *testing.T) {
	gob.Register(&shuffle.BlockError{})
	var got struct{ Err error }
	testenv.Must(t, throughGob(struct{ Err error }{blockError(shuffle.ErrLost)}, &got))
	if _, ok := errors.AsType[*shuffle.BlockError](got.Err); !ok || !errors.Is(got.Err, shuffle.ErrLost) {
		t.Errorf("got %v", got.Err)
	}
}

func TestTheJSONOfABlockError(t *testing.T) {
	const want = `{"app":"app","shuffle":1,"map":2,"attempt":3,"partition":4,"executor":"e","addr":"h:1","service":true,` +
		`"content":"ffffffffffffffff","cause":{"text":"map output lost: unavailable","kinds":["lost","unavailable"]}}`
	if got, err := json.Marshal(*blockError(shuffle.ErrLost.Errorf("%w", shuffle.ErrUnavailable))); err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	var e shuffle.BlockError
	testenv.Must(t, json.Unmarshal([]byte(`{"cause":{"kinds":["from_a_later_release"]},"more":1}`), &e))
	if !errors.Is(&e, shuffle.ErrInternal) {
		t.Errorf("got %v", &e)
	}
	for _, bad := range []string{`[]`, `{"content":"x"}`, `{"map":"1"}`} {
		if err := json.Unmarshal([]byte(bad), &e); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("%s: got %v", bad, err)
		}
	}
}

func TestABlockErrorIsLoggedAsText(t *testing.T) {
	var log strings.Builder
	err := blockError(shuffle.ErrLost)
	slog.New(slog.NewJSONHandler(&log, nil)).Info("failed", "error", err)
	if !strings.Contains(log.String(), err.Error()) {
		t.Error(log.String())
	}
}

func FuzzBlockError(f *testing.F) {
	seed, err := json.Marshal(shuffle.BlockError{Content: 7, Err: shuffle.ErrLost.Errorf("gone: %w", context.Canceled)})
	testenv.Must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second shuffle.BlockError
		if first.UnmarshalJSON(b) != nil {
			return
		}
		again, err := json.Marshal(first)
		testenv.Must(t, errors.Join(err, second.UnmarshalJSON(again)))
		if second.Error() != first.Error() || second.Content != first.Content || shuffle.KindOf(&second) != shuffle.KindOf(&first) {
			t.Fatalf("%v became %v", &first, &second)
		}
	})
}
