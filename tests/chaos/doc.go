// Package chaos runs real writers, services and trackers under seeded faults,
// and checks every read and every removal against a model. It runs on Linux; see
// docs/reliability.md.
package chaos
