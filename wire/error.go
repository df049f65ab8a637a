package wire

import (
	"cmp"
	"strings"
	"unicode"

	"github.com/sluice-shuffle/sluice/shuffle"
)

const maxErrorText = 1024

// An Error is a failure as the peer reported it. It matches its Kind in
// errors.Is.
type Error struct {
	Kind shuffle.Kind
	Text string
}

// ErrorOf returns err in the form that travels. Cancellation on the answering
// side becomes ErrBusy, since the asker may try again.
func ErrorOf(err error) *Error {
	text := err.Error()
	return &Error{Kind: cmp.Or(shuffle.KindOf(err), shuffle.ErrBusy), Text: strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "?")}
}

func (e *Error) Error() string { return cmp.Or(e.Text, e.Kind.Error()) }
func (e *Error) Unwrap() error { return e.Kind }

// Append implements Message.
func (e *Error) Append(b []byte) []byte { return appendBytes(append(b, byte(e.Kind)), e.Text) }

// Decode implements Message. Control characters in the text become spaces.
func (e *Error) Decode(body []byte) error {
	c := cursor{b: body}
	e.decode(&c)
	return c.err
}

func (e *Error) decode(c *cursor) {
	e.Kind = cmp.Or(shuffle.Kind(c.byte()), shuffle.ErrInternal)
	e.Text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || r == unicode.ReplacementChar {
			return ' '
		}
		return r
	}, string(c.bytes(maxErrorText, "the length of an error text")))
}
