// Package sparkauth holds both sides of Spark's two handshakes, as pure
// functions of the messages: SASL DIGEST-MD5 (RFC 2831), and the key exchange
// that leads to AES-CTR.
package sparkauth

import (
	"crypto/md5"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	saslUser = "c3BhcmtTYXNsVXNlcg==" // "sparkSaslUser"
	saslURI  = "null/default"
	maxToken = 4096 // the RFC's limit
)

// errSecret is what either side reports when the other's proof is wrong.
var errSecret = shuffle.ErrUnauthorized.Errorf("the secret is wrong: spark.authenticate.secret must equal the content of the service's --spark-secret-file")

// Challenge returns the server's first token, and the nonce in it.
func Challenge() (token []byte, nonce string) {
	nonce = rand.Text()
	// auth-conf is offered though it is not served: a client that wants it would
	// otherwise hang up with no word, and could not be told why it is refused.
	return fmt.Appendf(nil, `realm="default",nonce="%s",qop="auth-conf,auth",charset=utf-8,cipher="3des,rc4,des,rc4-56,rc4-40",algorithm=md5-sess`, nonce), nonce
}

// Respond returns the client's answer to a challenge, and the token that a server
// which knows the secret sends back.
func Respond(secret, challenge []byte) (token, expected []byte, err error) {
	fields, err := parseToken(challenge)
	if err != nil {
		return nil, nil, err
	}
	nonce, cnonce := fields["nonce"], rand.Text()
	if nonce == "" || strings.ContainsAny(nonce, `"\`) {
		return nil, nil, shuffle.ErrInvalid.Errorf("the SASL challenge has no usable nonce")
	}
	response, proof := digests(secret, nonce, cnonce)
	token = fmt.Appendf(nil, `charset=utf-8,username="%s",realm="default",nonce="%s",nc=00000001,cnonce="%s",digest-uri="%s",maxbuf=65536,response=%s,qop=auth`,
		saslUser, nonce, cnonce, saslURI, response)
	return token, []byte("rspauth=" + proof), nil
}

// Verify checks the client's answer to the challenge that held nonce, and returns
// the server's last token.
func Verify(secret []byte, nonce string, token []byte) ([]byte, error) {
	fields, err := parseToken(token)
	if err != nil {
		return nil, err
	}
	if qop := fields["qop"]; qop != "" && qop != "auth" {
		return nil, shuffle.ErrUnsupported.Errorf("SASL encryption (spark.authenticate.enableSaslEncryption) is not offered: use spark.network.crypto.enabled or spark.ssl.rpc.enabled")
	}
	// The digest covers our own nonce, user and URI, so the client's copies of
	// them need no check.
	response, proof := digests(secret, nonce, fields["cnonce"])
	if subtle.ConstantTimeCompare([]byte(response), []byte(fields["response"])) != 1 {
		return nil, errSecret
	}
	return []byte("rspauth=" + proof), nil
}

func digests(secret []byte, nonce, cnonce string) (response, proof string) {
	sum := func(s string) string {
		digest := md5.Sum([]byte(s))
		return hex.EncodeToString(digest[:])
	}
	login := md5.Sum([]byte(saslUser + ":default:" + password(secret)))
	prefix := sum(string(login[:])+":"+nonce+":"+cnonce) + ":" + nonce + ":00000001:" + cnonce + ":auth:"
	return sum(prefix + sum("AUTHENTICATE:"+saslURI)), sum(prefix + sum(":"+saslURI))
}

// password is the secret in Base64, with Netty's line breaks.
func password(secret []byte) string {
	const width = 76
	var lines []string
	text := base64.StdEncoding.EncodeToString(secret)
	for ; len(text) > width; text = text[width:] {
		lines = append(lines, text[:width])
	}
	return strings.Join(append(lines, text), "\n")
}

// parseToken reads a list of name=value and name="value".
func parseToken(token []byte) (map[string]string, error) {
	if len(token) > maxToken {
		return nil, shuffle.ErrLimit.Errorf("a SASL token of %d bytes; the limit is %d", len(token), maxToken)
	}
	fields := map[string]string{}
	for rest := string(token); ; {
		if rest = strings.TrimLeft(rest, ", \t\r\n"); rest == "" {
			return fields, nil
		}
		name, value, ok := strings.Cut(rest, "=")
		if ok && strings.HasPrefix(value, `"`) {
			value, rest, ok = unquote(value[1:])
		} else {
			value, rest, _ = strings.Cut(value, ",")
		}
		if _, twice := fields[name]; !ok || twice {
			return nil, shuffle.ErrInvalid.Errorf("malformed SASL token")
		}
		fields[name] = value
	}
}

// unquote reads up to the closing quote.
func unquote(s string) (value, rest string, ok bool) {
	var b []byte
	for i := 0; i < len(s); i++ {
		if s[i] == '"' {
			return string(b), s[i+1:], true
		}
		if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		b = append(b, s[i])
	}
	return "", "", false
}
