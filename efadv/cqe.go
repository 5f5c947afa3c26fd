package efadv

import "github.com/goibv/goibv/ibv"

// cqe is the part of an entry that we read. Only head means anything for a send.
type cqe struct {
	head cqeHead
	// source has the sender's address handle and its QP in 16 bits each, and then the immediate data.
	source uint64
	// lengthHigh extends the length of a write.
	lengthHigh uint16
}

// Older releases of libefa ask for entries that end before lengthHigh.
const cqeSize, shortCQESize = 32, 16

// cqeHead has the request's ID, a status byte, a byte of flags, the QP, and the length that was received.
type cqeHead uint64

const (
	headStatus      cqeHead = 0xff << 16
	headQueue       cqeHead = 3 << 25
	headSend        cqeHead = 1 << 25
	headRecv        cqeHead = 2 << 25
	headImm         cqeHead = 1 << 27
	headUnsolicited cqeHead = 1 << 31 // a write took no receive, which we never allow
)

func (h cqeHead) id() uint16     { return uint16(h) }
func (h cqeHead) status() status { return status(h >> 16) }
func (h cqeHead) opcode() opcode { return opcode(h >> 28 & 7) }
func (h cqeHead) qp() uint32     { return uint32(uint16(h >> 32)) }

func (e *cqe) handle() uint16    { return uint16(e.source) }
func (e *cqe) sourceQP() uint32  { return uint32(uint16(e.source >> 16)) }
func (e *cqe) immediate() uint32 { return uint32(e.source >> 32) }

func (e *cqe) length() uint32 {
	if e.head.opcode() == opWrite {
		return uint32(e.head>>48) | uint32(e.lengthHigh)<<16
	}
	return uint32(e.head >> 48)
}

// status is the adapter's own word for an outcome, which [ibv.WC.VendorErr] keeps.
type status uint8

type meaning struct {
	verbs ibv.Status
	text  string
}

var meanings = map[status]meaning{
	0:  {ibv.StatusSuccess, "success"},
	1:  {ibv.StatusFlushed, "flushed"},
	2:  {ibv.StatusLocalQPOperation, "the QP has an internal error"},
	3:  {ibv.StatusLocalQPOperation, "the adapter lacks the operation"},
	4:  {ibv.StatusLocalQPOperation, "bad address handle"},
	5:  {ibv.StatusLocalProtection, "bad local key or range"},
	6:  {ibv.StatusLocalLength, "too long a message"},
	7:  {ibv.StatusRemoteAccess, "bad remote key or range"},
	8:  {ibv.StatusRemoteAborted, "the peer has reset the connection"},
	9:  {15, "the peer has no such QP running"}, // IBV_WC_REM_INV_RD_REQ_ERR, which ibv does not name
	10: {ibv.StatusRNRRetryExceeded, "the peer has no receive"},
	11: {ibv.StatusRemoteInvalidRequest, "the peer's receive is too short"},
	12: {ibv.StatusBadResponse, "the peer's answer makes no sense"},
	13: {ibv.StatusResponseTimeout, "the peer has stopped answering"},
	14: {ibv.StatusRemoteOperation, "the peer has no address handle for this adapter"},
	15: {ibv.StatusResponseTimeout, "the peer has never answered"},
	18: {ibv.StatusRemoteInvalidRequest, "the two QPs differ in their features"},
}

func (s status) meaning() meaning {
	if m, known := meanings[s]; known {
		return m
	}
	return meaning{ibv.StatusGeneral, "unknown status"}
}
