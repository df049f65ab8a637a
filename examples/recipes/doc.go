// Package recipes holds, as tests, the short recipes of docs/embedding.md.
package recipes
