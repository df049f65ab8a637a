// Package faults tests, end to end on the native protocol, the situations in
// which shuffle systems lose data, hang, or let a stranger in. They are listed in
// docs/reliability.md.
package faults
