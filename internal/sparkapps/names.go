package sparkapps

import (
	"strconv"
	"strings"

	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

// MaxAppLen is the longest app id, in bytes. With any attempt it fits in a store's name.
const MaxAppLen = 100

const namePrefix = "spark+"

// An Attempt names one run of a Spark application.
type Attempt = wire.AppAttempt

// StoreName returns the app under which a block store keeps an attempt's uploads:
// spark+APP+ATTEMPT. Distinct attempts have distinct names, since the number ends each.
func StoreName(a Attempt) (string, error) {
	switch err := shuffle.ValidateApp(a.App); {
	case err != nil:
		return "", err
	case len(a.App) > MaxAppLen:
		return "", shuffle.ErrLimit.Errorf("app id %q has %d bytes; the plug-in's limit is %d", a.App, len(a.App), MaxAppLen)
	case a.Attempt < 0:
		return "", shuffle.ErrInvalid.Errorf("attempt %d of app %q is negative", a.Attempt, a.App)
	}
	return namePrefix + a.App + "+" + strconv.FormatInt(a.Attempt, 10), nil
}

// parseStoreName undoes StoreName, and accepts only what that would have made.
func parseStoreName(name string) (Attempt, bool) {
	rest := strings.TrimPrefix(name, namePrefix)
	last := strings.LastIndexByte(rest, '+')
	number, _ := strconv.ParseInt(rest[last+1:], 10, 64) // a malformed one fails below
	a := Attempt{App: rest[:max(last, 0)], Attempt: number}
	again, err := StoreName(a)
	return a, err == nil && again == name
}

// Output returns the name in the store of one of Spark's maps. Its map id counts the
// tasks of the whole application, so what is past a shuffle's limit goes in the attempt.
func Output(storeName string, shuffleID int32, mapID int64) shuffle.OutputID {
	return shuffle.ID{App: storeName, Shuffle: int(shuffleID)}.Output(int(mapID%shuffle.MaxMaps), mapID/shuffle.MaxMaps)
}
