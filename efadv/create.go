package efadv

import (
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibv/cgo"
	"github.com/goibv/goibv/internal/datapath"
	"github.com/goibv/goibv/internal/datapath/ringdriver"
	"github.com/goibv/goibv/internal/sys/libefa"
)

// SRD is the scalable reliable datagram transport, for [CreateQP]. A QP does not connect:
// each request has an [ibv.Dest], as on UD. It is delivered once or fails, in no order, and
// a failure does not stop the QP. A receive buffer has no room for a header.
//
// The peer of a read or a write must have an [ibv.AH] for this adapter.
const SRD ibv.Transport = 7

// Capabilities is what an adapter has beyond [ibv.DeviceAttr] (struct efadv_device_attr).
// What the installed libefa is too old to use is false.
type Capabilities struct {
	// Reads and Writes are of up to MaxRDMASize bytes. A send has [ibv.PortAttr.MaxMessage].
	Reads, Writes bool
	MaxRDMASize   uint32
	// RNRRetries says that [QPOptions.RNRRetries] can be set.
	RNRRetries bool

	MaxSendSGE, MaxRecvSGE, MaxInline int
}

// QueryCapabilities is efadv_query_device. Another make gives [errors.ErrUnsupported].
func QueryCapabilities(dev *ibv.Device) (Capabilities, error) {
	return query(dev, "query capabilities")
}

func query(dev *ibv.Device, verb string) (caps Capabilities, err error) {
	if dev.Handle() == nil {
		return caps, ringdriver.Invalidf(verb, "the object is nil or a zero value")
	}
	err = (*datapath.InsideOf(dev)).Do(verb, func() error {
		a, err := libefa.QueryDevice((*cgo.Context)(dev.Handle()))
		if err != nil {
			return ringdriver.Unsupportedf(verb, "the adapter is not an EFA")
		}
		caps = Capabilities{
			Reads: a.Caps&libefa.CapRead != 0, Writes: a.Caps&libefa.CapWrite != 0, MaxRDMASize: a.MaxRDMASize,
			RNRRetries: a.Caps&libefa.CapRNRRetry != 0,
			MaxSendSGE: int(a.MaxSendSGE), MaxRecvSGE: int(a.MaxRecvSGE), MaxInline: int(a.MaxInline),
		}
		return nil
	})
	return caps, err
}

// QPOptions is what a QP of this family can have beyond [ibv.QPConfig].
type QPOptions struct {
	// RNRRetries is how often an SRD send that finds no receive is tried again before it
	// gives [ibv.StatusRNRRetryExceeded]: [ibv.NoRetries], 1 to 6, or 7 for ever. 0 leaves
	// it to the adapter.
	RNRRetries int
}

// CreateQP is [ibv.PD.CreateQP] with this family's options and transport (efadv_create_qp_ex).
// What the adapter, or another make, lacks gives [errors.ErrUnsupported].
func CreateQP(pd *ibv.PD, cfg ibv.QPConfig, opts QPOptions) (*ibv.QP, error) {
	const verb = "create QP"
	caps, err := query(pd.Device(), verb)
	if err != nil {
		return nil, err
	}
	retry, err := ibv.ConnectConfig{RNRRetries: opts.RNRRetries}.Attr()
	switch {
	case err != nil:
		return nil, &ibv.Error{Verb: verb, Err: err}
	case opts.RNRRetries == 0:
	case cfg.Transport != SRD:
		return nil, ringdriver.Invalidf(verb, "RNRRetries is for SRD, and the QP is %v", cfg.Transport)
	case !caps.RNRRetries:
		return nil, ringdriver.Unsupportedf(verb, "this EFA cannot be given RNRRetries")
	}
	*datapath.InsideOf(&cfg) = datapath.QPOptions{Vendor: true, RNRRetries: retry.RNRRetries, SetsRNRRetries: opts.RNRRetries != 0}
	return pd.CreateQP(cfg)
}
