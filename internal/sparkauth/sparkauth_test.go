package sparkauth

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

// Long enough that its Base64 holds a line break.
var secret = []byte(strings.Repeat("0123456789abcdef", 4))

// What Spark's client answered to the nonce bm9uY2U.
const sparkToken = `charset=utf-8,username="c3BhcmtTYXNsVXNlcg==",realm="default",nonce="bm9uY2U",nc=00000001,` +
	`cnonce="tqSRYG+nLfyo0I0WYujMiVzyadr3QNeN1FGci7Uf",digest-uri="null/default",maxbuf=65536,response=f778a8f9bb0cd8d2e795f86a6071f82a,qop=auth`

func TestVerifyAcceptsSparksToken(t *testing.T) {
	proof, err := Verify(secret, "bm9uY2U", []byte(sparkToken))
	if string(proof) != "rspauth=529f38c379170ed6d613ca6244e8ea74" || err != nil {
		t.Errorf("got %q, %v", proof, err)
	}
}

func TestVerifyRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		secret, nonce, token string
		want                 shuffle.Kind
	}{
		"wrong secret": {"other", "bm9uY2U", sparkToken, shuffle.ErrUnauthorized},
		"replay":       {string(secret), "fresh", sparkToken, shuffle.ErrUnauthorized},
		"empty":        {string(secret), "bm9uY2U", "", shuffle.ErrUnauthorized},
		"encryption":   {string(secret), "bm9uY2U", sparkToken + "-conf", shuffle.ErrUnsupported},
		"open quote":   {string(secret), "bm9uY2U", `a="b\"`, shuffle.ErrInvalid},
		"field twice":  {string(secret), "bm9uY2U", sparkToken + ",qop=auth", shuffle.ErrInvalid},
		"too long":     {string(secret), "bm9uY2U", sparkToken + strings.Repeat(",", maxToken), shuffle.ErrLimit},
	} {
		if _, err := Verify([]byte(c.secret), c.nonce, []byte(c.token)); !errors.Is(err, c.want) {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}
}

func TestSASLRoundTrip(t *testing.T) {
	challenge, nonce := Challenge()
	token, expected, err := Respond(secret, challenge)
	testenv.Must(t, err)
	if proof, err := Verify(secret, nonce, token); err != nil || !bytes.Equal(proof, expected) {
		t.Errorf("got %q, %v; want %q", proof, err, expected)
	}
}

func TestKeyExchange(t *testing.T) {
	offer, finish, err := Offer(secret, "app")
	testenv.Must(t, err)
	if _, _, err := Answer([]byte("other"), offer); !errors.Is(err, shuffle.ErrUnauthorized) {
		t.Errorf("wrong secret: %v", err)
	}
	if _, _, err := Answer(secret, &spark.AuthEngine{App: "another", Salt: offer.Salt, SealedKey: offer.SealedKey}); !errors.Is(err, shuffle.ErrUnauthorized) {
		t.Errorf("changed app: %v", err)
	}
	if _, err := finish(offer); !errors.Is(err, shuffle.ErrUnauthorized) {
		t.Errorf("reflected offer: %v", err)
	}
	answer, server, err := Answer(secret, offer)
	testenv.Must(t, err)
	client, err := finish(answer)
	testenv.Must(t, err)
	keystreams := map[[32]byte]int{}
	for _, session := range []*Session{client, server} {
		for version := 1; version <= 2; version++ {
			toServer, toClient, err := session.Streams(version)
			testenv.Must(t, err)
			var up, down [32]byte
			toServer.XORKeyStream(up[:], up[:])
			toClient.XORKeyStream(down[:], down[:])
			keystreams[up]++
			keystreams[down]++
		}
	}
	for _, sides := range keystreams {
		if sides != 2 {
			t.Fatalf("each direction and version must have a key stream of its own that both sides share: %v", keystreams)
		}
	}
}

func FuzzSASL(f *testing.F) {
	challenge, _ := Challenge()
	f.Add(challenge)
	f.Add([]byte(sparkToken))
	f.Fuzz(func(t *testing.T, token []byte) {
		if _, err := Verify(secret, "never answered", token); err == nil {
			t.Fatalf("%q was accepted", token)
		}
		_, _, _ = Respond(secret, token)
	})
}

func FuzzKeyExchange(f *testing.F) {
	offer, _, err := Offer([]byte("other"), "app")
	testenv.Must(f, err)
	f.Add(offer.Append(nil))
	f.Fuzz(func(t *testing.T, body []byte) {
		var m spark.AuthEngine
		if m.Decode(body) != nil {
			return
		}
		if _, _, err := Answer(secret, &m); err == nil {
			t.Fatalf("%x was accepted", body)
		}
	})
}
