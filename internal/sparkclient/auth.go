package sparkclient

import (
	"bytes"
	"context"
	"crypto/cipher"
	"crypto/subtle"
	"errors"

	"github.com/sluice-shuffle/sluice/internal/sparkauth"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

func (c *Conn) authenticate(ctx context.Context, opts Options) error {
	handshake := c.sasl
	if opts.Crypto != 0 {
		handshake = c.exchangeKeys
	}
	err := handshake(ctx, opts)
	if _, refused := errors.AsType[*Failure](err); refused {
		return shuffle.ErrUnauthorized.Errorf("%w", err)
	}
	return err
}

func (c *Conn) sasl(ctx context.Context, opts Options) error {
	var token, expected []byte
	err := c.call(ctx, &spark.SASL{App: opts.App}, func(challenge []byte) (err error) {
		token, expected, err = sparkauth.Respond(opts.Secret, challenge)
		return err
	})
	if err != nil {
		return err
	}
	return c.call(ctx, &spark.SASL{App: opts.App, Token: token}, func(proof []byte) error {
		if subtle.ConstantTimeCompare(proof, expected) != 1 {
			return shuffle.ErrUnauthorized.Errorf("the server does not know the secret")
		}
		return nil
	})
}

func (c *Conn) exchangeKeys(ctx context.Context, opts Options) error {
	offer, finish, err := sparkauth.Offer(opts.Secret, opts.App)
	if err != nil {
		return err
	}
	var encrypt cipher.Stream
	err = c.call(ctx, offer, func(body []byte) error {
		var answer spark.AuthEngine
		if err := answer.Decode(bytes.Clone(body)); err != nil {
			return err
		}
		session, err := finish(&answer)
		if err == nil {
			encrypt, c.decrypt, err = session.Streams(opts.Crypto)
		}
		return err
	})
	c.encrypt = encrypt
	return err
}
