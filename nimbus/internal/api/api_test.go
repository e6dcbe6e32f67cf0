package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/election"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	blobsync "github.com/nimbo-project/nimbo/sync"
	"github.com/nimbo-project/nimbo/upload"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// serve returns a client of a follower on the embedded back ends, in a cluster whose leader is other:6627.
func serve(t *testing.T, overrides conf.Map, await error) (*drive.Client, coord.Client) {
	t.Parallel()
	ctx, quiet := t.Context(), slog.New(slog.DiscardHandler)
	zk := must(coord.OpenEmbedded(filepath.Join(t.TempDir(), "state.db")))
	t.Cleanup(func() { _ = zk.Close() })
	settings := must(conf.FromMap(conf.Map{
		"storm.local.hostname": "127.0.0.1", "storm.local.dir": t.TempDir(), "nimbo.store.url": "file://" + t.TempDir(),
	}.With(overrides)))
	store := must(blobstore.Open(settings, zk, quiet))
	drive.Must(t, store.Pair(ctx))
	mirror := must(blobsync.Open(settings, "127.0.0.1:6627", store, zk, quiet))
	t.Cleanup(func() { _ = mirror.Close() })
	transfers := upload.New(settings, store, mirror, quiet)
	t.Cleanup(transfers.Close)

	drive.Must(t, coord.MakeDirs(ctx, zk, state.Dirs...))
	drive.Must(t, zk.Multi(ctx,
		coord.Create("/nimbuses/nimbo@other", must(wire.Marshal(&wire.NimbusSummary{Host: "other", Port: 6627}))),
		coord.Create("/leader-lock/latch-1", []byte("other:6627:0"))))
	parts := leader.Parts{
		State: state.New(zk, quiet), Store: store,
		Definitions: stored.NewDefinitions(store, mirror.ReadAll), Manifests: stored.NewManifests(mirror.ReadAll),
	}
	registry := election.NewRegistry(zk, nil, nil, quiet)
	s := &Service{
		Settings: settings, Store: store, Mirror: mirror, Transfers: transfers, State: parts.State, Definitions: parts.Definitions,
		Guard: parts.Guard(), Role: leader.NewRole(parts, registry), Registry: registry, Policy: must(auth.New(settings.Storm)),
		AccessLog: must(OpenAccessLog("", quiet)), Metrics: metrics.NewNimbus(store.Metrics()),
		Await: func(context.Context) error { return await },
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := &rpc.Server{Processor: s.Processor(), Log: quiet}
	go func() { _ = server.ServeWith(listener, rpc.Transport{}) }()
	t.Cleanup(func() { _ = server.Shutdown(context.Background()) })
	return drive.Dial(t, listener.Addr().String()), zk
}

// callEach makes every call with empty arguments, and "subject" for each string.
func callEach(t *testing.T, c *drive.Client, check func(method string, r row, err error)) {
	for method, r := range table {
		f := reflect.ValueOf(c.Own()).MethodByName(strings.ToUpper(method[:1]) + method[1:])
		args := []reflect.Value{reflect.ValueOf(t.Context())}
		for i := 1; i < f.Type().NumIn(); i++ {
			arg := reflect.New(f.Type().In(i)).Elem()
			switch arg.Interface().(type) {
			case string:
				arg.SetString("subject")
			case *wire.ProfileRequest:
				arg.Set(reflect.ValueOf(&wire.ProfileRequest{NodeInfo: &wire.NodeInfo{}}))
			default:
				if arg.Kind() == reflect.Pointer {
					arg.Set(reflect.New(arg.Type().Elem()))
				}
			}
			args = append(args, arg)
		}
		results := f.Call(args)
		err, _ := results[len(results)-1].Interface().(error)
		check(method, r, err)
	}
}

func says(err error, phrase string) bool { return strings.Contains(fmt.Sprint(err), phrase) }

func TestTableHasExactlyTheMethods(t *testing.T) {
	methods := wire.NewNimboProcessor(nil).ProcessorMap()
	drive.Equal(t, "methods", slices.Sorted(maps.Keys(table)), slices.Sorted(maps.Keys(methods)))
}

func TestNoHandlerRunsUnlessItIsAuthorized(t *testing.T) {
	c, _ := serve(t, conf.Map{"nimbus.authorizer": drive.Plugins + "authorizer.DenyAuthorizer"}, nil)
	callEach(t, c, func(method string, r row, err error) {
		drive.Equal(t, method+" is denied", says(err, "may not call "+method), r.who != auth.Open)
		if r.who != auth.Open {
			drive.Equal(t, method+" throws", errors.As(err, new(*wire.AuthorizationException)), !r.has(throwsNothing))
		}
	})
}

func TestNoHandlerRunsBeforeTheNimbusMayServe(t *testing.T) {
	c, _ := serve(t, nil, errors.New("not yet"))
	callEach(t, c, func(method string, _ row, err error) { drive.Equal(t, method+" waits", says(err, "not yet"), true) })
}

func TestFollowerNamesTheLeaderInExactlyTheLeadersCalls(t *testing.T) {
	c, _ := serve(t, nil, nil)
	callEach(t, c, func(method string, r row, err error) {
		drive.Equal(t, method+" is refused", says(err, "is not the leader; other:6627 is"), r.has(leaderOnly))
	})
}

func TestErrorsBecomeTheCallsExceptions(t *testing.T) {
	c, zk := serve(t, nil, nil)
	ctx := t.Context()
	const id = "job-1-1700000000"
	drive.Must(t, zk.Multi(ctx, coord.Create("/storms/"+id, must(wire.Marshal(&wire.StormBase{Name: "job", Status: wire.TopologyStatus_ACTIVE})))))
	c.Put(drive.JarKey(id), nil)
	failure := func(_ any, err error) error { return err }

	drive.Throws[*wire.KeyNotFoundException](t, failure(c.GetBlobMeta(ctx, "absent")), "absent")
	drive.Throws[thrift.TApplicationException](t, failure(c.BeginFileDownload(ctx, "absent")), "no such blob")
	drive.Throws[thrift.TApplicationException](t, failure(c.GetBlobMeta(ctx, "topologies/"+id)), "invalid blob key")
	drive.Throws[*wire.KeyAlreadyExistsException](t, c.TryPut(drive.JarKey(id), nil), id)
	drive.Throws[*wire.IllegalStateException](t, c.DeleteBlob(ctx, drive.JarKey(id)), id)
	drive.Throws[*wire.NotAliveException](t, failure(c.GetTopologyInfoByName(ctx, id)), id)
	drive.Throws[thrift.TApplicationException](t, failure(c.GetTopologyConf(ctx, id)), "its blobs cannot be read")
	drive.Equal(t, "the status of a topology without blobs", c.Status("job"), "ACTIVE")
}
