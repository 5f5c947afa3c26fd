package rdmanet

import (
	"errors"
	"fmt"
	"sync"

	"github.com/goibv/goibv/ibv"
)

// device is an open device that connections share, and that closes with the last.
type device struct {
	*ibv.Device
	key   deviceKey
	users int
}

type deviceKey struct {
	name, drivers string
	requireDirect bool
}

var devices = struct {
	sync.Mutex
	open map[deviceKey]*device
}{open: make(map[deviceKey]*device)}

func acquireDevice(name string, cfg *Config) (*device, error) {
	key := deviceKey{name, fmt.Sprint(cfg.Drivers), cfg.RequireDirect}
	devices.Lock()
	defer devices.Unlock()
	d := devices.open[key]
	if d == nil {
		option := ibv.Direct
		if cfg.RequireDirect {
			option = ibv.RequireDirect
		}
		dev, err := ibv.Open(name, option(cfg.Drivers...))
		if err != nil {
			return nil, err
		}
		d = &device{Device: dev, key: key}
		devices.open[key] = d
	}
	d.users++
	return d, nil
}

func (d *device) release() error {
	devices.Lock()
	defer devices.Unlock()
	if d.users--; d.users > 0 {
		return nil
	}
	delete(devices.open, d.key)
	return d.Close()
}

// sendDepth is the most frames and probes that are unacknowledged.
const sendDepth = 64

// emptyReceives take the peer's frames, whose payload goes straight to the ring.
var emptyReceives [slots]ibv.RecvWR

// queues are one connection's verbs objects. No other connection shares its PD,
// so no other peer's key opens its ring.
type queues struct {
	dev        *device
	pd         *ibv.PD
	cq         *ibv.CQ
	qp         *ibv.QP
	send, recv *ibv.MR
}

func newQueues(name string, port int, cfg *Config) (*queues, error) {
	dev, err := acquireDevice(name, cfg)
	if err != nil {
		return nil, err
	}
	q := &queues{dev: dev}
	if err := q.create(port, cfg); err != nil {
		return nil, also(err, q.close())
	}
	return q, nil
}

func (q *queues) create(port int, cfg *Config) (err error) {
	if q.pd, err = q.dev.AllocPD(); err != nil {
		return err
	}
	if q.send, err = q.pd.Alloc(cfg.WriteBuffer, ibv.MRConfig{}); err != nil {
		return err
	}
	// Zero-based, so that the peer learns no address of this process.
	if q.recv, err = q.pd.Alloc(cfg.ReadBuffer, ibv.MRConfig{Access: ibv.AccessRemoteWrite, ZeroBased: true}); err != nil {
		return err
	}
	if q.cq, err = q.dev.CreateCQ(ibv.CQConfig{Entries: sendDepth + slots, Spin: cfg.Spin}); err != nil {
		return err
	}
	q.qp, err = q.pd.CreateQP(ibv.QPConfig{SendCQ: q.cq, SendDepth: sendDepth, RecvDepth: slots, ReadDepth: 1, Path: ibv.PathConfig{Port: port}})
	if err != nil {
		return err
	}
	_, err = q.qp.PostRecv(emptyReceives[:])
	return err
}

func (q *queues) close() (err error) {
	if q.pd != nil {
		err = q.pd.Close()
	}
	if q.cq != nil {
		err = errors.Join(err, q.cq.Close())
	}
	return errors.Join(err, q.dev.release())
}
