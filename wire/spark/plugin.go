package spark

// The kinds of message that Sluice's plug-in for Spark adds. Spark's own service
// answers each with a failure. docs/protocol-spark.md has their rules.
const (
	KindProbe         Kind = 0x60
	KindService       Kind = 0x61
	KindGather        Kind = 0x62
	KindGathered      Kind = 0x63
	KindCloseStream   Kind = 0x64
	KindUpload        Kind = 0x65
	KindLease         Kind = 0x66
	KindRemoveShuffle Kind = 0x67
	KindEndApp        Kind = 0x68
	KindSetSecret     Kind = 0x69
)

// ClusterApp is the app that a handshake names to prove the cluster credential.
const ClusterApp = "sluice.cluster"

// Probe asks what the server is. The reply is [Service].
type Probe struct{}

// Append implements Message.
func (*Probe) Append(b []byte) []byte { return append(b, byte(KindProbe)) }

// Decode implements Message.
func (*Probe) Decode(body []byte) error { return open(body, KindProbe).err }

// Features is a set of the things that a server offers to the plug-in.
type Features int32

// The features, each with its messages.
const (
	FeatureGather  Features = 1 // Gather, CloseStream
	FeatureUploads Features = 2 // Upload
	FeatureLeases  Features = 4 // Lease, RemoveShuffle, EndApp
	FeatureSecrets Features = 8 // SetSecret
)

// Service describes a Sluice server.
type Service struct {
	Features    Features
	LeaseMillis int64 // the term of a lease; 0 without FeatureLeases
}

// Append implements Message.
func (m *Service) Append(b []byte) []byte {
	return appendInt64(appendInt32(append(b, byte(KindService)), int32(m.Features)), m.LeaseMillis)
}

// Decode implements Message.
func (m *Service) Decode(body []byte) error {
	c := open(body, KindService)
	*m = Service{Features(c.int32()), c.int64()}
	return c.err
}

// An AppAttempt names one run of a Spark application. Task ids, and so map ids, start
// again in each.
type AppAttempt struct {
	App     string
	Attempt int64
}

func (a AppAttempt) begin(b []byte, kind Kind) []byte {
	return appendInt64(appendBytes(append(b, byte(kind)), a.App), a.Attempt)
}

func (c *cursor) appAttempt() AppAttempt { return AppAttempt{c.string(), c.int64()} }

// Lease starts or renews the lease of an attempt. The reply is [Service].
type Lease struct{ AppAttempt }

// Append implements Message.
func (m *Lease) Append(b []byte) []byte { return m.begin(b, KindLease) }

// Decode implements Message.
func (m *Lease) Decode(body []byte) error {
	c := open(body, KindLease)
	m.AppAttempt = c.appAttempt()
	return c.err
}

// RemoveShuffle deletes the uploads of one shuffle. The reply is empty.
type RemoveShuffle struct {
	AppAttempt
	Shuffle int32
}

// Append implements Message.
func (m *RemoveShuffle) Append(b []byte) []byte {
	return appendInt32(m.begin(b, KindRemoveShuffle), m.Shuffle)
}

// Decode implements Message.
func (m *RemoveShuffle) Decode(body []byte) error {
	c := open(body, KindRemoveShuffle)
	*m = RemoveShuffle{c.appAttempt(), c.int32()}
	return c.err
}

// EndApp deletes all that the server keeps for an attempt. The reply is empty.
type EndApp struct{ AppAttempt }

// Append implements Message.
func (m *EndApp) Append(b []byte) []byte { return m.begin(b, KindEndApp) }

// Decode implements Message.
func (m *EndApp) Decode(body []byte) error {
	c := open(body, KindEndApp)
	m.AppAttempt = c.appAttempt()
	return c.err
}

// SetSecret hands over the secret of an attempt. The reply is empty.
type SetSecret struct {
	AppAttempt
	Secret []byte
}

// Append implements Message.
func (m *SetSecret) Append(b []byte) []byte { return appendBytes(m.begin(b, KindSetSecret), m.Secret) }

// Decode implements Message.
func (m *SetSecret) Decode(body []byte) error {
	c := open(body, KindSetSecret)
	*m = SetSecret{c.appAttempt(), c.bytes()}
	return c.err
}
