package spark

import "fmt"

// DeclineMerge appends the reply of a server that merges nothing to a message of
// KindPushBlock or KindFinalizeMerge, and returns the app that the message names.
// A push is told that it came too late, and a merge ends with no partition
// merged. Reducers then fetch the original blocks.
func DeclineMerge(b, request []byte) (reply []byte, app string, err error) {
	push := len(request) > 0 && Kind(request[0]) == KindPushBlock
	kind := KindFinalizeMerge
	if push {
		kind = KindPushBlock
	}
	c := open(request, kind)
	app, _, shuffleID, mergeID := c.string(), c.int32(), c.int32(), c.int32()
	if push {
		const tooLate = 1
		block := fmt.Sprintf("shufflePush_%d_%d_%d_%d", shuffleID, mergeID, c.int32(), c.int32())
		reply = appendBytes(append(b, byte(KindPushResult), tooLate), block)
	} else {
		reply = appendInt32(appendInt32(append(b, byte(KindMergeStatuses)), shuffleID), mergeID)
		reply = append(reply, make([]byte, 3*4)...) // three empty lists
	}
	if c.err != nil {
		return b, "", c.err
	}
	return reply, app, nil
}
