package efadv

import (
	"fmt"
	"unsafe"
)

// DumpCQE describes a completion entry, such as [CQE.Raw], on one line. Any bytes
// are safe to give to the dumps, whose text is for people and may change.
func DumpCQE(raw []byte) string { return dump(raw, shortCQESize, (*cqe).String) }

// DumpWQE describes an entry of a send ring.
func DumpWQE(raw []byte) string { return dump(raw, sendSize, (*sendWQE).String) }

// DumpRecvWQE describes an entry of a receive ring, which is one buffer of a receive.
func DumpRecvWQE(raw []byte) string { return dump(raw, recvSize, (*recvWQE).String) }

// dump copies a T out of raw, which may lie at any address.
func dump[T cqe | sendWQE | recvWQE](raw []byte, least int, describe func(*T) string) string {
	entry := new(T)
	to := unsafe.Slice((*byte)(unsafe.Pointer(entry)), unsafe.Sizeof(*entry))
	if copy(to, raw) < least {
		return fmt.Sprintf("truncated: %d of %d bytes", len(raw), least)
	}
	return describe(entry)
}

func (op opcode) String() string {
	if op > opWrite {
		return fmt.Sprintf("opcode %d", uint8(op))
	}
	return [...]string{opSend: "send", opRead: "read", opWrite: "write"}[op]
}

func (e *cqe) String() string {
	h := e.head
	what := fmt.Sprintf("entry of queue %d", h&headQueue/headSend)
	switch h & headQueue {
	case headSend:
		what = h.opcode().String()
	case headRecv:
		what = "receive"
	}
	text := fmt.Sprintf("%s %#x on QP %#x: %s", what, h.id(), h.qp(), h.status().meaning().text)
	if h.status() != 0 {
		return fmt.Sprintf("%s (%d)", text, h.status())
	}
	if h&headQueue == headRecv {
		text += fmt.Sprintf(", %v of %d bytes from QP %#x AH %#x", h.opcode(), e.length(), e.sourceQP(), e.handle())
	}
	if h&headImm != 0 {
		text += fmt.Sprintf(", imm %#x", e.immediate())
	}
	return text
}

func (w *sendWQE) String() string {
	c, count, local := control(w.head>>controlShift), int(w.head>>countShift), w.body[:]
	text := fmt.Sprintf("%v %#x, phase %d, to QP %#x qkey %#x AH %#x",
		opcode(c&controlOpcode), uint16(w.head), w.head&phaseBit/phaseBit, uint16(w.head>>destShift), uint32(w.qkey), uint16(w.route>>handleShift))
	if c&controlImm != 0 {
		text += fmt.Sprintf(", imm %#x", uint32(w.route))
	}
	if c&controlInline != 0 {
		return fmt.Sprintf("%s, inline [%x]", text, (*[maxInline]byte)(unsafe.Pointer(&w.body))[:min(count, maxInline)])
	}
	if opcode(c&controlOpcode) != opSend {
		text, local = fmt.Sprintf("%s, remote %v", text, local[0]), local[1:]
	}
	return fmt.Sprintf("%s, local %v", text, local[:min(count, len(local))])
}

func (s segment) String() string {
	return fmt.Sprintf("%#x+%d key %#x", s.addr, uint32(s.sizeAndKey), s.sizeAndKey>>32)
}

func (w *recvWQE) String() string {
	text := fmt.Sprintf("%#x+%d key %#x", w.addr, uint16(w.rest>>16), w.rest>>32&lkeyMask)
	if w.rest&recvFirst != 0 {
		text = fmt.Sprintf("receive %#x: %s", uint16(w.rest), text)
	}
	if w.rest&recvLast == 0 {
		text += ", and more"
	}
	return text
}
