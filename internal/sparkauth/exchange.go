package sparkauth

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

// A Session is the outcome of a key exchange. Nothing in the exchange says which
// version of it the peer runs; they differ only in the key.
type Session struct {
	keys               [2][]byte // by version
	toServer, toClient []byte    // initial counters
}

// Streams returns fresh ciphers of both directions, for version 1 or 2 of
// spark.network.crypto.authEngineVersion.
func (s *Session) Streams(version int) (toServer, toClient cipher.Stream, err error) {
	if version != 1 && version != 2 {
		return nil, nil, shuffle.ErrUnsupported.Errorf("authEngineVersion %d: there are 1 and 2", version)
	}
	block, err := aes.NewCipher(s.keys[version-1])
	if err != nil {
		return nil, nil, err
	}
	return cipher.NewCTR(block, s.toServer), cipher.NewCTR(block, s.toClient), nil
}

// Offer returns the client's message, and a function that takes the server's.
func Offer(secret []byte, app string) (offer *spark.AuthEngine, finish func(answer *spark.AuthEngine) (*Session, error), err error) {
	private, offer, err := seal(secret, app, nil)
	if err != nil {
		return nil, nil, err
	}
	return offer, func(answer *spark.AuthEngine) (*Session, error) {
		public, err := unseal(secret, answer, offer.Append(nil))
		if err != nil {
			return nil, err
		}
		return derive(private, public, answer.Append(offer.Append(nil)))
	}, nil
}

// Answer checks the client's message and returns the server's. A recorded offer
// passes again, so the client has proved itself only once it sends bytes that
// decrypt.
func Answer(secret []byte, offer *spark.AuthEngine) (*spark.AuthEngine, *Session, error) {
	public, err := unseal(secret, offer, nil)
	if err != nil {
		return nil, nil, err
	}
	private, answer, err := seal(secret, offer.App, offer.Append(nil))
	if err != nil {
		return nil, nil, err
	}
	session, err := derive(private, public, answer.Append(offer.Append(nil)))
	return answer, session, err
}

// wrapping returns the cipher that guards the public key in m, and its
// associated data. Earlier is the message before m, if there was one.
func wrapping(secret []byte, m *spark.AuthEngine, earlier []byte) (cipher.AEAD, []byte, error) {
	data := slices.Concat([]byte(m.App), m.Salt, earlier)
	key, err := hkdf.Key(sha256.New, secret, m.Salt, string(data), 16)
	if err != nil {
		return nil, nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return aead, data, err
}

func seal(secret []byte, app string, earlier []byte) (*ecdh.PrivateKey, *spark.AuthEngine, error) {
	private, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	m := &spark.AuthEngine{App: app, Salt: make([]byte, 16)}
	rand.Read(m.Salt)
	aead, data, err := wrapping(secret, m, earlier)
	if err != nil {
		return nil, nil, err
	}
	m.SealedKey = aead.Seal(nil, nil, private.PublicKey().Bytes(), data)
	return private, m, nil
}

func unseal(secret []byte, m *spark.AuthEngine, earlier []byte) (*ecdh.PublicKey, error) {
	aead, data, err := wrapping(secret, m, earlier)
	if err != nil {
		return nil, err
	}
	key, err := aead.Open(nil, nil, m.SealedKey, data)
	if err != nil {
		return nil, errSecret
	}
	public, err := ecdh.X25519().NewPublicKey(key)
	if err != nil {
		return nil, shuffle.ErrInvalid.Errorf("key exchange: %w", err)
	}
	return public, nil
}

func derive(private *ecdh.PrivateKey, public *ecdh.PublicKey, transcript []byte) (*Session, error) {
	shared, err := private.ECDH(public)
	if err != nil {
		return nil, shuffle.ErrInvalid.Errorf("key exchange: %w", err)
	}
	expand := func(label string) []byte {
		key, failed := hkdf.Key(sha256.New, shared, transcript, label, 16)
		err = errors.Join(err, failed)
		return key
	}
	session := &Session{keys: [2][]byte{shared, expand("derivedKey")}, toServer: expand("outputIv"), toClient: expand("inputIv")}
	return session, err
}
