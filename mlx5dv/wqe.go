package mlx5dv

import (
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/sys/be"
)

// A WQE is a run of segments, and the send ring is made of blocks.
const (
	segmentSize      = datapath.SegmentSize
	blockSize        = datapath.BlockSize
	segmentsPerBlock = datapath.SegmentsPerBlock
)

// sendOpcode says what a send WQE does. A requester's CQE repeats it. Some are
// only decoded: masked atomics have no place in ibv.
type sendOpcode uint8

const (
	opNop            sendOpcode = 0x00
	opSendInvalidate sendOpcode = 0x01
	opWrite          sendOpcode = 0x08
	opWriteImm       sendOpcode = 0x09
	opSend           sendOpcode = 0x0a
	opSendImm        sendOpcode = 0x0b
	opRead           sendOpcode = 0x10
	opCompareSwap    sendOpcode = 0x11
	opFetchAdd       sendOpcode = 0x12
	opMaskedSwap     sendOpcode = 0x14
	opMaskedAdd      sendOpcode = 0x15
	opSetPSV         sendOpcode = 0x20
	opUMR            sendOpcode = 0x25
)

// sendFormat describes the WQEs of one opcode.
type sendFormat struct {
	name    string // empty for an opcode that we do not know
	remote  bool   // a remoteSegment follows the control segment
	atomics int    // and then this many atomicSegments
}

var sendFormats = [256]sendFormat{
	opNop:            {name: "NOP"},
	opSendInvalidate: {name: "SEND_INVAL"},
	opWrite:          {name: "RDMA_WRITE", remote: true},
	opWriteImm:       {name: "RDMA_WRITE_IMM", remote: true},
	opSend:           {name: "SEND"},
	opSendImm:        {name: "SEND_IMM"},
	opRead:           {name: "RDMA_READ", remote: true},
	opCompareSwap:    {name: "ATOMIC_CS", remote: true, atomics: 1},
	opFetchAdd:       {name: "ATOMIC_FA", remote: true, atomics: 1},
	opMaskedSwap:     {name: "ATOMIC_MASKED_CS", remote: true, atomics: 2},
	opMaskedAdd:      {name: "ATOMIC_MASKED_FA", remote: true, atomics: 1},
	opSetPSV:         {name: "SET_PSV"},
	opUMR:            {name: "UMR"},
}

// known reports whether sendFormats has op, without a load.
func (op sendOpcode) known() bool {
	const all uint64 = 1<<opNop | 1<<opSendInvalidate | 1<<opWrite | 1<<opWriteImm | 1<<opSend | 1<<opSendImm |
		1<<opRead | 1<<opCompareSwap | 1<<opFetchAdd | 1<<opMaskedSwap | 1<<opMaskedAdd | 1<<opSetPSV | 1<<opUMR
	return op < 64 && all>>op&1 != 0
}

// controlFlags is the fm_ce_se byte.
type controlFlags uint8

const (
	flagSolicited  controlFlags = 1 << 1
	flagSignalled  controlFlags = 2 << 2
	flagSmallFence controlFlags = 1 << 5
	flagFence      controlFlags = 4 << 5
)

// controlSegment leads each send WQE. Its first eight bytes are the doorbell.
type controlSegment struct {
	counterOpcode be.U32       `c:"opmod_idx_opcode"`
	qpSize        be.U32       `c:"qpn_ds"`
	signature     uint8        `c:"signature"`
	stream        [2]byte      `c:"-"` // of DC; older headers call it reserved
	flags         controlFlags `c:"fm_ce_se"`
	immediate     be.U32       `c:"imm"`
}

const sizeMask = 0x3f

func (s *controlSegment) opcode() sendOpcode { return sendOpcode(s.counterOpcode.Get()) }
func (s *controlSegment) counter() uint16    { return uint16(s.counterOpcode.Get() >> 8) }
func (s *controlSegment) qp() uint32         { return s.qpSize.Get() >> 8 }
func (s *controlSegment) segments() int      { return int(s.qpSize.Get() & sizeMask) }

// The poster stores a controlSegment as two words, of which these give bits. See [datapath.BlockRing.Control].
func headQP(num uint32) uint64        { return uint64(num) << 8 }
func headOpcode(op sendOpcode) uint64 { return uint64(op) << 32 }
func headCounter(block uint32) uint64 { return uint64(uint16(block)) << 40 }
func tailFlags(f controlFlags) uint64 { return uint64(f) << 32 }
func tailStream(id uint16) uint64     { return uint64(id) << 40 }

// dataSegment names local memory. Its length has 31 bits, and 0 means 2 GiB:
// written in full, that length would be inlineFlag.
type dataSegment struct {
	length be.U32 `c:"byte_count"`
	lkey   be.U32 `c:"lkey"`
	addr   be.U64 `c:"addr"`
}

const (
	// endKey in a dataSegment ends a receive WQE's list early.
	endKey = 0x100
	// inlineFlag in a length makes it the header of bytes that follow in the WQE.
	inlineFlag       = 1 << 31
	inlineHeaderSize = 4
)

type words = datapath.Words

func listedWords(s *datapath.Segment) words {
	return words{First: be.Pair(s.Length&^inlineFlag, s.LKey), Second: be.Of64(s.Addr)}
}

// endWords is the dataSegment that ends a list.
func endWords() words { return words{First: endKey >> 8 << 48} } // big-endian, in the second field

type remoteSegment struct {
	addr be.U64 `c:"raddr"`
	rkey be.U32 `c:"rkey"`
	_    be.U32
}

type atomicSegment struct {
	swapAdd be.U64 `c:"swap_add"`
	compare be.U64 `c:"compare"`
}

// xrcSegment follows the control segment of an XRC WQE.
type xrcSegment struct {
	srq be.U32
	_   [12]byte
}

// addressVector follows the control segment of a UD or DC WQE, and fills its block.
type addressVector struct {
	qkey         be.U32   `c:"key.qkey.qkey"`
	keyLow       be.U32   `c:"key.qkey.reserved"` // with qkey, the access key of DC
	qp           be.U32   `c:"dqp_dct"`
	rateSL       uint8    `c:"stat_rate_sl"`
	pathBits     uint8    `c:"fl_mlid"`
	lid          be.U16   `c:"rlid"`
	_            [4]byte  // reserved
	mac          [6]byte  `c:"rmac"`
	trafficClass uint8    `c:"tclass"`
	hopLimit     uint8    `c:"hop_limit"`
	gidFlow      be.U32   `c:"grh_gid_fl"`
	gid          [16]byte `c:"rgid"`
}

// fullVector in addressVector.qp says that the fields after lid are there.
const fullVector = 1 << 31

// umrSegment follows the control segment of a UMR WQE, which changes a memory
// key, and fills its block.
type umrSegment struct {
	flags      uint8 `c:"flags"`
	_          [3]byte
	listSize   be.U16 `c:"klm_octowords"`
	formatSize be.U16 `c:"bsf_octowords"`
	mask       be.U64 `c:"mkey_mask"`
	_          [32]byte
}

// umrSegment.flags.
const (
	umrCheckQP   = 1 << 3
	umrOffset    = 1 << 4
	umrCheckFree = 1 << 5
	umrInline    = 1 << 7
)

// umrSegment.mask: the fields of the keySegment that take effect.
const (
	maskLength      = 1 << 0
	maskStart       = 1 << 6
	maskErrorCount  = 1 << 9
	maskSignature   = 1 << 12
	maskKey         = 1 << 13
	maskQP          = 1 << 14
	maskLocalWrite  = 1 << 18
	maskRemoteRead  = 1 << 19
	maskRemoteWrite = 1 << 20
	maskAtomic      = 1 << 21
	maskFree        = 1 << 29
)

// keySegment is the second block of a UMR WQE. A bind has a third, which holds
// one dataSegment.
type keySegment struct {
	free   uint8 `c:"free"`
	_      uint8
	access uint8 `c:"access_flags"`
	_      uint8
	qpKey  be.U32 `c:"qpn_mkey"`
	_      be.U32
	flags  be.U32 `c:"flags_pd"`
	start  be.U64 `c:"start_addr"`
	length be.U64 `c:"len"`
	_      [32]byte
}

const (
	keyFree = 1 << 6
	keyNoQP = 0xffffff

	keyLocalWrite  = 1 << 3
	keyRemoteRead  = 1 << 4
	keyRemoteWrite = 1 << 5
	keyAtomic      = 1 << 6

	keyErrorCountShift = 26 // in flags
	keySigns           = 1 << 30
)

// repeatSegment leads the strideSegments of an interleaved layout.
type repeatSegment struct {
	length be.U32 `c:"byte_count"`
	op     be.U32 `c:"op"`
	repeat be.U32 `c:"repeat_count"`
	_      be.U16
	count  be.U16 `c:"num_ent"`
}

const repeatOp = 0x400

type strideSegment struct {
	stride be.U16 `c:"stride"`
	length be.U16 `c:"byte_count"`
	lkey   be.U32 `c:"memkey"`
	addr   be.U64 `c:"va"`
}

// linkSegment leads each WQE of an SRQ. On a QP that signs its WQEs it leads
// each receive too, with no link.
type linkSegment struct {
	_         [2]byte
	next      be.U16 `c:"next_wqe_index"`
	signature uint8  `c:"signature"`
	_         [11]byte
}

// parity is the XOR of some bytes. A signature is made from it.
func parity(b []byte) (p uint8) {
	for _, v := range b {
		p ^= v
	}
	return p
}
