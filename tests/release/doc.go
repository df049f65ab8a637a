// Package release tests today's code against the release, whose commit is named in
// commit.txt and is built from git's history. Clients, services and trackers of
// the two versions run as processes and talk to each other, and today's servers
// open what the release stored. The script .ci/api checks the exported API.
package release
