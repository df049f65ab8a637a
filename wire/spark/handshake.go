package spark

// SASL carries a client's token of DIGEST-MD5. The server's reply is its own
// token, bare.
type SASL struct {
	App   string
	Token []byte
}

// Append implements Message.
func (m *SASL) Append(b []byte) []byte {
	return appendBytes(appendBytes(append(b, byte(KindSASL)), m.App), m.Token)
}

// Decode implements Message.
func (m *SASL) Decode(body []byte) error {
	c := open(body, KindSASL)
	*m = SASL{c.string(), c.bytes()}
	return c.err
}

// AuthEngine is either half of the key exchange that
// spark.network.crypto.enabled turns on.
type AuthEngine struct {
	App       string
	Salt      []byte
	SealedKey []byte
}

// Append implements Message.
func (m *AuthEngine) Append(b []byte) []byte {
	return appendBytes(appendBytes(appendBytes(append(b, byte(KindAuthEngine)), m.App), m.Salt), m.SealedKey)
}

// Decode implements Message.
func (m *AuthEngine) Decode(body []byte) error {
	c := open(body, KindAuthEngine)
	*m = AuthEngine{c.string(), c.bytes(), c.bytes()}
	return c.err
}
