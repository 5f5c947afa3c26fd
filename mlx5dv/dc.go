package mlx5dv

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/control/providerqueue"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/be"
	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// The two ends of the dynamically connected transport, for [CreateQP]. It is as reliable
// as RC, but one QP reaches any number of peers, and neither end connects.
const (
	// DCI is an initiator. It sends, writes, reads and does atomics, and each request
	// has a [DCAddress.Dest]. A failure towards any target stops it: see [ibv.QP.Recover].
	DCI ibv.Transport = 5 + iota
	// DCT is a target. It needs an SRQ, and completes its receives on RecvCQ. No request
	// stops it, and nor can Drain or Reset.
	DCT
)

// DCAddress is what an initiator must know of a target. A C peer gives Num as the qp_num
// of its DCT, and AccessKey as its dct_access_key.
//
// Its binary form is [DCAddressSize] bytes: the version, 1, in one byte, and then the fields
// in order, big-endian. Its text form is those bytes in hex.
type DCAddress struct {
	GID       ibv.GID
	LID       uint16
	Num       uint32
	AccessKey uint64
}

// DCAddressSize is the length of a [DCAddress]'s binary form.
const DCAddressSize = 31

const dcAddressVersion = 1

// DCAddressOf describes a [DCT] to its initiators.
func DCAddressOf(target *ibv.QP) (DCAddress, error) {
	e, err := target.Endpoint()
	if err != nil {
		return DCAddress{}, err
	}
	if e.Transport != DCT {
		return DCAddress{}, ringdriver.Invalidf("describe", "the QP is %v, not a DCT", e.Transport)
	}
	return DCAddress{GID: e.GID, LID: e.LID, Num: e.QPN, AccessKey: datapath.InsideOf(target).Options.AccessKey}, nil
}

// DestConfig says how requests reach a target.
type DestConfig struct {
	Path ibv.PathConfig
	// Stream is for a DCI with [QPOptions.Streams]. Requests keep their order only within a
	// stream. After a failure the stream's requests are flushed until [ResetStream], and
	// the other streams go on.
	Stream uint16
}

// Dest makes the destination for the PD's initiators. Close its AH when their requests to
// it have completed, or leave that to the PD.
func (a DCAddress) Dest(pd *ibv.PD, cfg DestConfig) (dest ibv.Dest, err error) {
	const verb = "create AH"
	err = onDevice(pd.Device(), verb, func(*cgo.Context) error {
		if cfg.Stream != 0 && providerqueue.Before(37) {
			return ringdriver.Unsupportedf(verb, "streams need rdma-core 37")
		}
		return a.check(verb)
	})
	if err == nil {
		dest.AH, err = pd.CreateAH(ibv.Address{GID: a.GID, LID: a.LID, Path: cfg.Path})
	}
	if err != nil {
		return ibv.Dest{}, err
	}
	inside := ringdriver.AddressOf(dest.AH)
	dest.QPN, inside.AccessKey, inside.Stream = a.Num, a.AccessKey, cfg.Stream
	inside.Vector().Key, inside.Vector().Stream = be.Of64(a.AccessKey), tailStream(cfg.Stream)
	return dest, nil
}

func (a DCAddress) check(verb string) error {
	if a.Num-1 >= numberMask {
		return ringdriver.Invalidf(verb, "the target's number is %d, not from 1 to %d", a.Num, numberMask)
	}
	return nil
}

// ResetStream lets a stream that has failed go on, once its requests have all been
// flushed (mlx5dv_dci_stream_id_reset). If the DCI itself has stopped, use [ibv.QP.Recover].
func ResetStream(initiator *ibv.QP, stream uint16) error {
	const verb = "reset stream"
	return onQP(initiator, verb, func(verbs *cgo.QP) error {
		if !datapath.InsideOf(initiator).Options.Streams {
			return ringdriver.Invalidf(verb, "the QP has no Streams")
		}
		err := libmlx5.ResetStream(verbs, stream)
		if attr, queryErr := verbs.Query(cgo.QPAttrState); err != nil && queryErr == nil && attr.State != cgo.QPStateRTS {
			return &ibv.Error{Err: fmt.Errorf("%w: it is %v", ibv.ErrState, ibv.QPState(attr.State)), Hint: "Recover it"}
		}
		return err
	})
}

// AppendBinary appends the binary form to b. It never fails.
func (a DCAddress) AppendBinary(b []byte) ([]byte, error) {
	return binary.Append(append(b, dcAddressVersion), binary.BigEndian, a)
}

// MarshalBinary gives the binary form. It never fails.
func (a DCAddress) MarshalBinary() ([]byte, error) { return a.AppendBinary(nil) }

const decodeVerb = "decode DC address"

// UnmarshalBinary reads and checks the binary form.
func (a *DCAddress) UnmarshalBinary(b []byte) error {
	switch {
	case a == nil:
		return ringdriver.Invalidf(decodeVerb, "the value to fill in is nil")
	case len(b) > 0 && b[0] != dcAddressVersion:
		return ringdriver.Unsupportedf(decodeVerb, "version %d, want %d", b[0], dcAddressVersion)
	case len(b) != DCAddressSize:
		return ringdriver.Invalidf(decodeVerb, "%d bytes, want %d", len(b), DCAddressSize)
	}
	var got DCAddress
	if _, err := binary.Decode(b[1:], binary.BigEndian, &got); err != nil {
		return err
	}
	if err := got.check(decodeVerb); err != nil {
		return err
	}
	*a = got
	return nil
}

// MarshalText gives the text form, which JSON uses too. It never fails.
func (a DCAddress) MarshalText() ([]byte, error) {
	raw, err := a.MarshalBinary()
	return hex.AppendEncode(nil, raw), err
}

// UnmarshalText reads the text form, in either case and with any space around it.
func (a *DCAddress) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil {
		return ringdriver.Invalidf(decodeVerb, "%v", err)
	}
	return a.UnmarshalBinary(raw)
}
