package datapath

import (
	"fmt"
	"os"
	"slices"

	"github.com/goibv/goibv/ibv/cgo"
)

// Transport is a QP's service type. Its low byte is enum ibv_qp_type's value, which
// is the same for all that a vendor defines.
type Transport uint32

// The transports.
const (
	RC      Transport = 2
	UC      Transport = 3
	UD      Transport = 4
	XRCSend Transport = 9
	XRCRecv Transport = 10
	DCI     Transport = 1<<8 | vendorType
	DCT     Transport = 2<<8 | vendorType
	SRD     Transport = 3<<8 | vendorType

	vendorType = 0xff
)

// Verbs is the type that libibverbs is told.
func (t Transport) Verbs() cgo.QPType { return cgo.QPType(uint8(t)) }

// Vendors reports whether only a vendor's package can create such a QP.
func (t Transport) Vendors() bool { return uint8(t) == vendorType }

// Addressing is how a request finds its way.
type Addressing uint8

// The kinds of addressing. With the last two, each request has the [Queue.Dest].
const (
	ToPeer     Addressing = iota
	ToDatagram            // see [Sender.SendTo]
	ToNumber              // of a queue behind the peer
	ToHandle              // and a number there
)

// TransportRule is what sets a transport apart.
type TransportRule struct {
	Name string
	Type Transport
	// Peer is what it connects to, or 0 if it is ready once it has been created.
	Peer Transport
	// Ops has a bit for each operation. With none the QP has no send queue.
	Ops        uint16
	Addressing Addressing
	// It can have a receive queue of its own; it can take from an SRQ.
	Receives, Shares bool
}

// Datagrams reports whether a QP has a Q_Key, and its receives name their senders.
func (r *TransportRule) Datagrams() bool { return r.Receives && r.Peer == 0 }

const (
	sendOps     = 1<<OpSend | 1<<OpSendImm
	writeOps    = 1<<OpWrite | 1<<OpWriteImm
	reliableOps = sendOps | writeOps | 1<<OpRead | 1<<OpCompareSwap | 1<<OpFetchAdd
	keyOps      = 1<<OpLocalInv | 1<<OpBind
)

// Transports is in the order of ibv.Transport's values, which are for ever.
var Transports = [...]TransportRule{
	{Name: "RC", Type: RC, Peer: RC, Ops: reliableOps | keyOps | 1<<OpSendInv, Receives: true, Shares: true},
	{Name: "UC", Type: UC, Peer: UC, Ops: sendOps | writeOps | keyOps, Receives: true, Shares: true},
	{Name: "UD", Type: UD, Ops: sendOps, Addressing: ToDatagram, Receives: true, Shares: true},
	{Name: "XRC send", Type: XRCSend, Peer: XRCRecv, Ops: reliableOps, Addressing: ToNumber},
	{Name: "XRC receive", Type: XRCRecv, Peer: XRCSend},
	{Name: "DCI", Type: DCI, Ops: reliableOps, Addressing: ToHandle},
	{Name: "DCT", Type: DCT, Shares: true},
	{Name: "SRD", Type: SRD, Ops: sendOps | writeOps | 1<<OpRead, Addressing: ToHandle, Receives: true},
}

// Rule gives the row of [Transports].
func (t Transport) Rule() TransportRule {
	return Transports[slices.IndexFunc(Transports[:], func(r TransportRule) bool { return r.Type == t })]
}

// Dest is where the request that is being posted goes, with [ToNumber] and [ToHandle].
type Dest struct {
	Address   *Address
	Num, QKey uint32
	// Set is false if the caller has named none. The driver then gives [ErrNoDest].
	Set bool
}

// ErrNoDest is a request that must name its destination, and does not.
var ErrNoDest = fmt.Errorf("%w: the request has no Dest: use SendTo or To, or set it in the SendWR", os.ErrInvalid)
