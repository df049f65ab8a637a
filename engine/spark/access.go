package spark

import (
	"github.com/sluice-shuffle/sluice/internal/sparkapps"
	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

// guarded reports whether clients must authenticate.
func (p *protocol) guarded() bool { return len(p.Secret) > 0 || p.Apps.takesSecrets() }

// isCluster reports whether an app id stands for the cluster credential.
func (p *protocol) isCluster(app string) bool { return app == wire.ClusterApp && p.Apps.takesSecrets() }

// prove tries the secrets that can admit a client as this app, until check accepts one,
// and returns that one.
func (p *protocol) prove(app string, check func(secret []byte) error) (secret []byte, err error) {
	var secrets [][]byte
	if p.isCluster(app) {
		secrets = [][]byte{p.Apps.clusterSecret}
	} else if p.Apps.takesSecrets() {
		secrets = p.Apps.registry.Secrets(app)
	}
	if len(secrets) == 0 && len(p.Secret) == 0 {
		return nil, shuffle.ErrUnauthorized.Errorf("the service has no secret for app %q: it has ended, or its driver has not handed one over", app)
	}
	if len(secrets) == 0 {
		secrets = [][]byte{p.Secret}
	}
	for _, secret := range secrets {
		if err = check(secret); err == nil {
			return secret, nil
		}
	}
	return nil, err
}

// permit checks that the client has authenticated as this app, if it had to.
func (s *session) permit(app string) error {
	switch {
	case s.isCluster(s.app):
		return shuffle.ErrUnauthorized.Errorf("the cluster credential opens no app: it serves only to hand over secrets")
	case s.app != "" && app != s.app:
		return shuffle.ErrUnauthorized.Errorf("the connection was authenticated for app %q, not %.200q", s.app, app)
	}
	return nil
}

// permitExecutors checks that the client may touch an app's registered executors. Secrets
// are compared on each request, since a connection can outlive the app that it was made for.
func (s *session) permitExecutors(app string) error {
	if err := s.permit(app); err != nil {
		return err
	}
	if s.Apps.takesSecrets() && !s.Apps.registry.OpensExecutors(app, s.proved, s.Secret) {
		return shuffle.ErrUnauthorized.Errorf("the connection's secret does not open the executors of app %q: its attempt has ended, or an earlier one still has its lease", app)
	}
	return nil
}

// permitAttempt checks that the client may touch an attempt's uploads and lease, and
// returns the attempt's name in the store.
func (s *session) permitAttempt(a wire.AppAttempt) (storeName string, err error) {
	if s.Apps == nil {
		return "", errNoLeases
	}
	if err := s.permit(a.App); err != nil {
		return "", err
	}
	if s.Apps.takesSecrets() && !s.Apps.registry.OpensAttempt(a, s.proved, s.Secret) {
		return "", shuffle.ErrUnauthorized.Errorf("the connection's secret is not that of attempt %d of app %q, or that attempt has ended", a.Attempt, a.App)
	}
	return sparkapps.StoreName(a)
}
