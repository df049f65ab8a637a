package spark

// A Kind is the first byte of a [Message].
type Kind uint8

// The kinds of message. Those without a type here belong to push-merge.
const (
	KindOpenBlocks       Kind = 0
	KindRegisterExecutor Kind = 2
	KindStreamHandle     Kind = 3
	KindRemoveBlocks     Kind = 7
	KindBlocksRemoved    Kind = 8
	KindFetchBlocks      Kind = 9
	KindGetLocalDirs     Kind = 10
	KindLocalDirs        Kind = 11
	KindPushBlock        Kind = 12
	KindFinalizeMerge    Kind = 13
	KindMergeStatuses    Kind = 14
	KindFetchMerged      Kind = 15
	KindDiagnose         Kind = 16
	KindDiagnosis        Kind = 17
	KindPushResult       Kind = 18
	KindAuthEngine       Kind = 0xfb
	KindSASL             Kind = 0xea
)

// A Message is the body of an RPC. Like Spark's, the decoders ignore bytes after
// the fields that they know. An Executor field always names the executor that
// wrote the files, not the caller.
type Message interface {
	// Append appends the body to b.
	Append(b []byte) []byte
	// Decode replaces the message with the one in body.
	Decode(body []byte) error
}

// RegisterExecutor says where an executor keeps its files. The reply is empty.
type RegisterExecutor struct {
	App, Executor string
	Dirs          []string
	SubDirs       int32
	Manager       string // the class of the shuffle manager
}

// Append implements Message.
func (m *RegisterExecutor) Append(b []byte) []byte {
	b = appendStrings(appendExecutor(b, KindRegisterExecutor, m.App, m.Executor), m.Dirs)
	return appendBytes(appendInt32(b, m.SubDirs), m.Manager)
}

// Decode implements Message.
func (m *RegisterExecutor) Decode(body []byte) error {
	c := open(body, KindRegisterExecutor)
	*m = RegisterExecutor{c.string(), c.string(), c.strings(), c.int32(), c.string()}
	return c.err
}

// RemoveBlocks deletes files by name. The reply is [BlocksRemoved].
type RemoveBlocks struct {
	App, Executor string
	Files         []string
}

// Append implements Message.
func (m *RemoveBlocks) Append(b []byte) []byte {
	return appendStrings(appendExecutor(b, KindRemoveBlocks, m.App, m.Executor), m.Files)
}

// Decode implements Message.
func (m *RemoveBlocks) Decode(body []byte) error {
	c := open(body, KindRemoveBlocks)
	*m = RemoveBlocks{c.string(), c.string(), c.strings()}
	return c.err
}

// BlocksRemoved says how many files were deleted.
type BlocksRemoved struct{ Count int32 }

// Append implements Message.
func (m *BlocksRemoved) Append(b []byte) []byte {
	return appendInt32(append(b, byte(KindBlocksRemoved)), m.Count)
}

// Decode implements Message.
func (m *BlocksRemoved) Decode(body []byte) error {
	c := open(body, KindBlocksRemoved)
	m.Count = c.int32()
	return c.err
}

// GetLocalDirs is Spark's GetLocalDirsForExecutors. The reply is [LocalDirs].
type GetLocalDirs struct {
	App       string
	Executors []string
}

// Append implements Message.
func (m *GetLocalDirs) Append(b []byte) []byte {
	return appendStrings(appendBytes(append(b, byte(KindGetLocalDirs)), m.App), m.Executors)
}

// Decode implements Message.
func (m *GetLocalDirs) Decode(body []byte) error {
	c := open(body, KindGetLocalDirs)
	*m = GetLocalDirs{c.string(), c.strings()}
	return c.err
}

// LocalDirs is Spark's LocalDirsForExecutors: Dirs[i] are those of Executors[i].
type LocalDirs struct {
	Executors []string
	Dirs      [][]string
}

// Append implements Message.
func (m *LocalDirs) Append(b []byte) []byte {
	b = appendInt32(appendStrings(append(b, byte(KindLocalDirs)), m.Executors), len(m.Dirs))
	var all []string
	for _, dirs := range m.Dirs {
		b, all = appendInt32(b, len(dirs)), append(all, dirs...)
	}
	return appendStrings(b, all)
}

// Decode implements Message.
func (m *LocalDirs) Decode(body []byte) error {
	c := open(body, KindLocalDirs)
	executors, counts, all := c.strings(), c.int32s(nil), c.strings()
	*m = LocalDirs{Executors: executors}
	for _, n := range counts {
		if n < 0 || int(n) > len(all) {
			break
		}
		m.Dirs, all = append(m.Dirs, all[:n:n]), all[n:]
	}
	if len(m.Dirs) != len(counts) || len(counts) != len(executors) || len(all) != 0 {
		c.malformed("its lists of executors and directories disagree")
	}
	return c.err
}

// Diagnose is Spark's DiagnoseCorruption. The reply is a [Diagnosis].
type Diagnose struct {
	App, Executor string
	Shuffle       int32
	Map           int64
	Partition     int32
	Checksum      int64 // of the bytes that the client received
	Algorithm     string
}

// Append implements Message.
func (m *Diagnose) Append(b []byte) []byte {
	b = appendInt64(appendInt32(appendExecutor(b, KindDiagnose, m.App, m.Executor), m.Shuffle), m.Map)
	return appendBytes(appendInt64(appendInt32(b, m.Partition), m.Checksum), m.Algorithm)
}

// Decode implements Message.
func (m *Diagnose) Decode(body []byte) error {
	c := open(body, KindDiagnose)
	*m = Diagnose{c.string(), c.string(), c.int32(), c.int64(), c.int32(), c.int64(), c.string()}
	return c.err
}

// A Diagnosis is Spark's CorruptionCause.
type Diagnosis uint8

// The causes of a corrupt block.
const (
	DiskIssue            Diagnosis = 0 // the stored bytes fail the stored checksum
	NetworkIssue         Diagnosis = 1 // they pass, but the client received others
	UnknownIssue         Diagnosis = 2 // there is no checksum, or a read failed
	ChecksumsAgree       Diagnosis = 3
	UnsupportedAlgorithm Diagnosis = 4
)

// Append implements Message.
func (m *Diagnosis) Append(b []byte) []byte { return append(b, byte(KindDiagnosis), byte(*m)) }

// Decode implements Message.
func (m *Diagnosis) Decode(body []byte) error {
	c := open(body, KindDiagnosis)
	*m = Diagnosis(c.byte())
	return c.err
}
