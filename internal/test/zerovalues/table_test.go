package zerovalues

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/bnxtdv"
	"github.com/goibv/goibv/efadv"
	"github.com/goibv/goibv/ibv"
	"github.com/goibv/goibv/ibvsim"
	"github.com/goibv/goibv/mlx5dv"
	"github.com/goibv/goibv/mthcadv"
	"github.com/goibv/goibv/rdmacm"
	"github.com/goibv/goibv/rdmamsg"
	"github.com/goibv/goibv/rdmanet"
	"github.com/goibv/goibv/rxedv"
)

// handles come from a constructor, so a nil or zero one refuses every call that can fail.
var handles = []any{
	(*ibv.AH)(nil), (*ibv.CQ)(nil), (*ibv.Channel)(nil), (*ibv.Device)(nil), (*ibv.MR)(nil), (*ibv.MW)(nil),
	(*ibv.PD)(nil), (*ibv.QP)(nil), (*ibv.SRQ)(nil), (*ibv.Subscription)(nil), (*ibv.XRCDomain)(nil), (*mlx5dv.Key)(nil),
	(*rdmacm.Conn)(nil), (*rdmacm.Listener)(nil), (*rdmacm.Request)(nil), (*rdmacm.Route)(nil),
	(*rdmanet.Conn)(nil), (*rdmanet.Listener)(nil),
	(*rdmamsg.Conn)(nil), (*rdmamsg.Host)(nil), (*rdmamsg.Listener)(nil), (*rdmamsg.Loan)(nil), (*rdmamsg.Region)(nil),
	(*ibvsim.Adapter)(nil),
}

// values are the other types that have methods.
var values = []any{
	ibv.Access(0), ibv.Atomicity(0), ibv.Batch{}, ibv.Sender{}, ibv.Buffer{}, ibv.Clock(0), ibv.ConnectConfig{}, ibv.DeviceCaps(0),
	ibv.Driver{}, ibv.Endpoint{}, ibv.Error{}, ibv.Event{}, ibv.EventType(0), ibv.GID{}, ibv.GIDChoice{}, ibv.GIDType(0),
	ibv.GUID(0), ibv.LinkLayer(0), ibv.Network(0), ibv.OnDemandCaps(0), ibv.Op(0), ibv.PortState(0), ibv.QPMask(0),
	ibv.QPState(0), ibv.RemoteBuffer{}, ibv.SendFlags(0), ibv.Status(0), ibv.Transport(0), ibv.WC{}, ibv.WCFlags(0),
	ibv.MigrationState(0), mlx5dv.DCAddress{}, mlx5dv.Guard(0),
	mlx5dv.SignatureError{}, mlx5dv.SignatureField(0), mlx5dv.View{}, bnxtdv.View{}, mthcadv.View{}, rxedv.View{}, efadv.View{},
	rdmacm.RejectError{}, rdmacm.RejectReason(0), rdmanet.Addr{}, &rdmanet.Dialer{}, rdmamsg.Buffer{}, rdmamsg.Transfer{}, ibv.DeviceInfo{},
}

// entries come only from a view's loop, which gives no nil one, so they spend no time on looking.
var entries = []any{&mlx5dv.CQE{}, &bnxtdv.CQE{}, &mthcadv.CQE{}, &rxedv.CQE{}, &efadv.CQE{}}

var functions = []any{
	ibv.Devices, ibv.Direct, ibv.GIDIndex, ibv.Open, ibv.ParseGRH, ibv.RequireDirect, ibv.ToSRQ,
	ibv.FindDevice, ibv.GIDPrefix, ibv.NearestDevice, ibv.NUMANode, rdmamsg.Open,
	efadv.CreateQP, efadv.QueryCapabilities, efadv.DumpCQE, efadv.DumpRecvWQE, efadv.DumpWQE, efadv.NewView,
	mlx5dv.CreateKey, mlx5dv.CreateQP, mlx5dv.DCAddressOf, mlx5dv.QueryCapabilities, mlx5dv.ResetStream,
	mlx5dv.LAGPort, mlx5dv.SetLAGPort, mlx5dv.SourcePort, mlx5dv.SetSourcePort,
	mlx5dv.DumpCQE, mlx5dv.DumpRecvWQE, mlx5dv.DumpWQE, mlx5dv.NewView, mlx5dv.SignatureErrors,
	bnxtdv.DumpCQE, bnxtdv.DumpRecvWQE, bnxtdv.DumpWQE, bnxtdv.NewView, bnxtdv.ParseFrame,
	mthcadv.DumpCQE, mthcadv.DumpRecvWQE, mthcadv.DumpWQE, mthcadv.NewView,
	rxedv.DumpCQE, rxedv.DumpRecvWQE, rxedv.DumpWQE, rxedv.NewView,
	rdmacm.Listen, rdmacm.Resolve, rdmanet.Dial, rdmanet.FallbackReason, rdmanet.Listen,
	ibvsim.Cluster, ibvsim.Models, ibvsim.New,
}

func nameOf(function any) string {
	return path.Base(runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name())
}

func TestTablesAreComplete(t *testing.T) {
	listed := map[string]bool{}
	for _, table := range [][]any{handles, values, entries} {
		for _, value := range table {
			listed[strings.TrimPrefix(reflect.TypeOf(value).String(), "*")] = true
		}
	}
	for _, function := range functions {
		listed[nameOf(function)] = true
	}
	sources, err := filepath.Glob("../../../*/*.go")
	require.NoError(t, err)
	declared := map[string]bool{}
	for _, source := range sources {
		if strings.HasSuffix(source, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), source, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for _, decl := range file.Decls {
			function, ok := decl.(*ast.FuncDecl)
			if !ok || !function.Name.IsExported() {
				continue
			}
			name := function.Name
			if function.Recv != nil {
				for node := range ast.Preorder(function.Recv.List[0].Type) {
					if name, ok = node.(*ast.Ident); ok {
						break
					}
				}
			}
			if name.IsExported() {
				declared[file.Name.Name+"."+name.Name] = true
			}
		}
	}
	assert.Equal(t, declared, listed)
}
