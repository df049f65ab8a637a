package transport

// A transferCount is a connection's fetches that are not yet answered in full. Answers
// are not traced to their requests, so it can be too high, but it is 0 when all are sent.
type transferCount struct {
	open      int64
	published int64 // its share of Counters.Transfers
}

// BeginTransfer counts a request for blocks. A session that does not call it counts as
// one transfer for as long as it has blocks to send.
func (c *Conn) BeginTransfer() { c.transfers.open++ }

// settleTransfers is called when the output queue is empty. What is left of the
// requests is then with the disks, or is input that waits for room in the queue.
func (c *Conn) settleTransfers() {
	left := c.waitingForDisks()
	if len(c.in.bytes) > 0 && c.in.need == 0 {
		left++
	}
	c.transfers.open = min(c.transfers.open, left)
}

func (c *Conn) waitingForDisks() int64 {
	if c.backlog == nil {
		return 0
	}
	return int64(c.backlog.pending())
}

func (c *Conn) publishTransfers() {
	n := max(c.transfers.open, min(c.counters.answers+c.waitingForDisks(), 1))
	if n != c.transfers.published {
		c.server.Transfers.Add(n - c.transfers.published)
		c.transfers.published = n
	}
}
