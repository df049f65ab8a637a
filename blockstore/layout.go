package blockstore

import (
	"encoding/base32"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// The names within each of a store's directories. No app's directory has a dot
// in its name, so none can meet these, or a file that others keep beside them.
const (
	controlDir = ".sluice"
	lockFile   = controlDir + "/lock"    // also shows that the disk is mounted
	tempDir    = controlDir + "/tmp"     // files being written
	trashDir   = controlDir + "/trash"   // what is removed but not yet deleted
	removedDir = controlDir + "/removed" // tombstones

	namePrefix  = "shuffle_"
	dataSuffix  = ".data"
	indexSuffix = ".index"
	voidSuffix  = ".void" // on a temporary file whose shuffle was removed under it
)

// An app whose escaped name would be longer than maxEscaped is named in base 32
// instead, which always fits in a file name.
const (
	maxEscaped  = 200
	densePrefix = "="
)

var dense = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// appDir returns the directory of an app. Distinct apps get distinct names even
// on a file system that folds case or normalises Unicode.
func appDir(app string) string {
	const digits = "0123456789abcdef"
	var room [maxEscaped]byte
	name := room[:0]
	for i := range len(app) {
		c := app[i]
		plain := 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_'
		if plain && (i > 0 || !isWindowsDevice(app)) {
			name = append(name, c)
		} else {
			name = append(name, '%', digits[c>>4], digits[c&15])
		}
	}
	switch {
	case len(name) == len(app):
		return app
	case len(name) > maxEscaped:
		return densePrefix + dense.EncodeToString([]byte(app))
	}
	return string(name)
}

func isWindowsDevice(name string) bool {
	if len(name) == 4 && '0' <= name[3] && name[3] <= '9' {
		return name[:3] == "com" || name[:3] == "lpt"
	}
	return name == "con" || name == "prn" || name == "aux" || name == "nul"
}

// parseAppDir undoes appDir. Like the other parsers here, it accepts only names
// that the store would itself have made.
func parseAppDir(name string) (string, bool) {
	var decoded []byte // malformed names decode to something else, and fail below
	if digits, ok := strings.CutPrefix(name, densePrefix); ok {
		decoded, _ = dense.DecodeString(digits)
	} else {
		for i := 0; i < len(name); i++ {
			if name[i] == '%' && i+2 < len(name) {
				decoded, _ = hex.AppendDecode(decoded, []byte(name[i+1:i+3]))
				i += 2
			} else {
				decoded = append(decoded, name[i])
			}
		}
	}
	app := string(decoded)
	return app, shuffle.ValidateApp(app) == nil && appDir(app) == name
}

func shuffleDir(id shuffle.ID) string {
	return appDir(id.App) + "/" + namePrefix + strconv.Itoa(id.Shuffle)
}

func parseShuffleDir(name string) (int, bool) {
	digits, ok := strings.CutPrefix(name, namePrefix)
	n, isNumber := parseNumber(digits, strconv.IntSize)
	return int(n), ok && isNumber
}

func parseNumber(digits string, bits int) (int64, bool) {
	n, err := strconv.ParseUint(digits, 10, bits-1)
	return int64(n), err == nil && (digits[0] != '0' || len(digits) == 1)
}

// outputFile returns the name of an output's data file or index.
func outputFile(id shuffle.OutputID, suffix string) string {
	var room [128]byte
	b := append(room[:0], appDir(id.App)...)
	for range 2 {
		b = strconv.AppendInt(append(b, "/"+namePrefix...), int64(id.Shuffle), 10)
	}
	b = strconv.AppendInt(append(b, '_'), int64(id.Map), 10)
	b = strconv.AppendInt(append(b, '_'), id.Attempt, 10)
	return string(append(b, suffix...))
}

// parseOutputFiles returns the outputs that have a file with the given suffix
// among the names in a shuffle's directory.
func parseOutputFiles(id shuffle.ID, names []string, suffix string) []shuffle.OutputID {
	prefix := namePrefix + strconv.Itoa(id.Shuffle) + "_"
	var outputs []shuffle.OutputID
	for _, name := range names {
		name, hasPrefix := strings.CutPrefix(name, prefix)
		name, hasSuffix := strings.CutSuffix(name, suffix)
		if !hasPrefix || !hasSuffix {
			continue
		}
		first, second, _ := strings.Cut(name, "_")
		mapIndex, isMap := parseNumber(first, 32)
		attempt, isAttempt := parseNumber(second, 64)
		if isMap && isAttempt && mapIndex < shuffle.MaxMaps {
			outputs = append(outputs, id.Output(int(mapIndex), attempt))
		}
	}
	return outputs
}

// tombstoneFile returns the tombstone of an app or a shuffle.
func tombstoneFile(scope shuffle.Scope) string {
	id, isShuffle := scope.Shuffle()
	name := removedDir + "/" + appDir(id.App)
	if isShuffle {
		name += "." + strconv.Itoa(id.Shuffle)
	}
	return name
}

func parseTombstoneFile(name string) (shuffle.Scope, bool) {
	dir, digits, isShuffle := strings.Cut(name, ".")
	app, isApp := parseAppDir(dir)
	if !isShuffle {
		return shuffle.AppScope(app), isApp
	}
	n, isNumber := parseNumber(digits, strconv.IntSize)
	return shuffle.ShuffleScope(shuffle.ID{App: app, Shuffle: int(n)}), isApp && isNumber
}

// tempPrefix returns how the temporary files of an app or a shuffle begin.
func tempPrefix(scope shuffle.Scope) string {
	id, isShuffle := scope.Shuffle()
	if isShuffle {
		return fmt.Sprintf("%016x-%d-", xxhash.Sum64String(id.App), id.Shuffle)
	}
	return fmt.Sprintf("%016x-", xxhash.Sum64String(id.App))
}

func randomName() string { return fmt.Sprintf("%016x", rand.Uint64()) }
