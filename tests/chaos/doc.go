// Package chaos runs real writers, services and a tracker under seeded faults,
// and checks every read against a model. It runs on Linux; see
// docs/reliability.md.
package chaos
