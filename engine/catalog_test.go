package engine_test

import (
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestPingIsAnsweredDuringALongCall(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		reached, release := r.hold(0)
		defer release()
		r.start(engine.Options{})
		c := r.connect()
		c.write(c.frame(wire.KindDescribe, &wire.Describe{Output: id.Output(0, 0)}))
		<-reached
		c.write(c.frame(wire.KindPing, nil))
		if a := c.next(); a.err != nil || a.Kind != wire.KindReply || a.ID != c.lastID {
			r.Errorf("got %+v", a)
		}
	})
}
