package sparkapps

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Each secret has a file of its own, so that none lingers in the free pages of a database.
// docs/storage.md has the format.
const (
	secretVersion = 1
	secretSuffix  = ".json"
	draftName     = "draft.tmp"
)

type secretFile struct {
	Version int    `json:"version"`
	App     string `json:"app"`
	Attempt int64  `json:"attempt"`
	Order   int64  `json:"order"`
	Secret  []byte `json:"secret"`
}

func secretFileName(storeName string) string {
	sum := sha256.Sum256([]byte(storeName))
	return hex.EncodeToString(sum[:]) + secretSuffix
}

// parseSecretFile returns a file's content, and the store's name of its attempt.
func parseSecretFile(b []byte) (f secretFile, storeName string, err error) {
	if json.Unmarshal(b, &f) != nil { // its error might quote the secret
		return f, "", shuffle.ErrCorrupt.Errorf("it is not the JSON of a secret")
	}
	if f.Version > secretVersion {
		return f, "", shuffle.ErrUnsupported.Errorf("format version %d was written by a newer release", f.Version)
	}
	storeName, err = StoreName(Attempt{App: f.App, Attempt: f.Attempt})
	if err != nil || f.Version != secretVersion || len(f.Secret) == 0 {
		return f, "", shuffle.ErrCorrupt.Errorf("it lacks a version, an app or a secret")
	}
	return f, storeName, nil
}

func (r *Registry) loadSecrets() error {
	if r.SecretDir == "" {
		return nil
	}
	if err := os.MkdirAll(r.SecretDir, 0o700); err != nil {
		return shuffle.ErrIO.Errorf("%w", err)
	}
	_ = os.Remove(filepath.Join(r.SecretDir, draftName)) // of a process that died; it was never acknowledged
	entries, err := os.ReadDir(r.SecretDir)
	if err != nil {
		return shuffle.ErrIO.Errorf("%w", err)
	}
	files := map[string]secretFile{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != secretSuffix {
			continue
		}
		path := filepath.Join(r.SecretDir, entry.Name())
		b, err := os.ReadFile(path)
		if err != nil {
			return shuffle.ErrIO.Errorf("%w", err)
		}
		f, name, err := parseSecretFile(b)
		if err == nil && secretFileName(name) != entry.Name() {
			err = shuffle.ErrCorrupt.Errorf("its name is not that of its app")
		}
		if err != nil {
			return shuffle.KindOf(err).Errorf("%s: %w; move it away to start without that app's secret", path, err)
		}
		files[name] = f
	}
	for name, f := range files {
		l := r.add(Attempt{App: f.App, Attempt: f.Attempt}, name)
		l.secret, l.order, l.driven = f.Secret, f.Order, true
		r.secrets++
		r.lastOrder = max(r.lastOrder, f.Order)
	}
	return nil
}

// writeSecret publishes a file whole, or not at all. The caller holds secretChange.
func (r *Registry) writeSecret(storeName string, f secretFile) error {
	if r.SecretDir == "" {
		return nil
	}
	draft, path := filepath.Join(r.SecretDir, draftName), filepath.Join(r.SecretDir, secretFileName(storeName))
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(f), file.Sync(), file.Close())
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err == nil {
		err = syncDir(r.SecretDir)
	}
	if err != nil {
		_, _ = os.Remove(draft), os.Remove(path)
		return shuffle.ErrIO.Errorf("storing the secret of app %q: %w", f.App, err)
	}
	return nil
}

func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a directory
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// deleteSecret needs no sync: a file that comes back gets a lease, which lapses.
func (r *Registry) deleteSecret(storeName string) error {
	if r.SecretDir == "" {
		return nil
	}
	if err := os.Remove(filepath.Join(r.SecretDir, secretFileName(storeName))); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return shuffle.ErrIO.Errorf("%w", err)
	}
	return nil
}
