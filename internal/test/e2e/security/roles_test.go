package security

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

// Who is allowed. The owner, the reader and the colleague are nimbus.users; the stranger only has a certificate.
const (
	everyone     = "admin supervisor owner reader colleague stranger anonymous"
	clusterUsers = "admin owner reader colleague"
	readers      = "admin owner reader"
	blobReaders  = readers + " supervisor"
	owners       = "admin owner"
	supervisors  = "admin supervisor"
)

const nodeHost = "127.0.0.9"

// A rule says who may make a call, and gives arguments with which it then succeeds.
type rule struct {
	allowed string
	args    func(v visit) []any
}

var rules = map[string]rule{
	"getLeader":                 {clusterUsers + " supervisor", just()}, // Storm refuses the supervisor
	"getNimbusConf":             {clusterUsers, just()},
	"getClusterInfo":            {clusterUsers, just()},
	"getTopologySummaries":      {clusterUsers, just()},
	"getTopologySummary":        {clusterUsers, id()},
	"getTopologySummaryByName":  {clusterUsers, name()},
	"isTopologyNameAllowed":     {clusterUsers, name()},
	"getSupervisorPageInfo":     {clusterUsers, just("node", "", false)},
	"getOwnerResourceSummaries": {clusterUsers, just("owner")},
	"getTopologyHistory":        {everyone, just("owner")},

	"beginFileUpload":        {clusterUsers, just()},
	"uploadChunk":            {clusterUsers, session(beginJar, []byte("more"))},
	"finishFileUpload":       {clusterUsers, session(beginJar)},
	"submitTopology":         {clusterUsers, submission()},
	"submitTopologyWithOpts": {clusterUsers, submission(&wire.SubmitOptions{InitialStatus: wire.TopologyInitialStatus_ACTIVE})},

	"getTopologyConf":                   {readers, id()},
	"getTopology":                       {readers, id()},
	"getUserTopology":                   {readers, id()},
	"getTopologyInfo":                   {readers, id()},
	"getTopologyInfoWithOpts":           {readers, id(&wire.GetInfoOptions{})},
	"getTopologyInfoByName":             {readers, name()},
	"getTopologyInfoByNameWithOpts":     {readers, name(&wire.GetInfoOptions{})},
	"getTopologyPageInfo":               {readers, id(":all-time", false)},
	"getComponentPageInfo":              {readers, id("count", ":all-time", false)},
	"getComponentPendingProfileActions": {readers, id("count", wire.ProfileAction_JSTACK_DUMP)},
	"getLogConfig":                      {readers, id()},

	"killTopology":         {owners, name()},
	"killTopologyWithOpts": {owners, name(&wire.KillOptions{})},
	"rebalance":            {owners, name(&wire.RebalanceOptions{NumWorkers: new(int32(3))})},
	"activate":             {owners, name()},
	"deactivate":           {owners, name()},
	"debug":                {owners, name("count", true, 10.0)},
	"uploadNewCredentials": {owners, name(&wire.Credentials{Creds: map[string]string{"a": "b"}, TopoOwner: new("owner")})},
	"setLogConfig": {owners, id(&wire.LogConfig{NamedLoggerLevel: map[string]*wire.LogLevel{
		"ROOT": {Action: wire.LogLevelAction_UPDATE, TargetLogLevel: new("WARN")},
	}})},
	"setWorkerProfiler": {owners, id(&wire.ProfileRequest{
		NodeInfo: &wire.NodeInfo{Node: "host", Port: []int64{drive.FirstPort}}, Action: wire.ProfileAction_JSTACK_DUMP, TimeStamp: new(int64(1)),
	})},
	"sendSupervisorWorkerHeartbeat": {owners, func(v visit) []any { return []any{drive.Worker{Topology: v.id}.Heartbeat()} }},

	"getSupervisorAssignments":       {supervisors, just("node")},
	"sendSupervisorWorkerHeartbeats": {supervisors, just(&wire.SupervisorWorkerHeartbeats{SupervisorID: "node"})},
	"processWorkerMetrics":           {supervisors, just(&wire.WorkerMetrics{MetricList: &wire.WorkerMetricList{}})},
	"beginFileDownload":              {supervisors, name()},
	"downloadChunk":                  {supervisors, session(beginDownload)},

	"listBlobs":              {everyone, just("")},
	"createStateInZookeeper": {everyone, name()},
	"beginCreateBlob":        {everyone, func(v visit) []any { return []any{"new-" + v.role, &wire.SettableBlobMeta{}} }},
	"getBlobMeta":            {blobReaders, name()}, // Storm refuses the supervisor
	"isRemoteBlobExists":     {blobReaders, name()}, // answers as getBlobMeta does
	"getBlobReplication":     {blobReaders, name()},
	"beginBlobDownload":      {blobReaders, name()},
	"downloadBlobChunk":      {blobReaders, session(beginDownload)},
	"beginUpdateBlob":        {owners, name()},
	"uploadBlobChunk":        {owners, session(beginUpdate, []byte("more"))},
	"finishBlobUpload":       {owners, session(beginUpdate)},
	"cancelBlobUpload":       {owners, session(beginUpdate)},
	"setBlobMeta":            {owners, name(granting("stranger", read))},
	"updateBlobReplication":  {owners, name(int32(2))},
	"deleteBlob":             {owners, name()},

	"nimboGetHealth":       {readers, name()},
	"nimboDescribe":        {readers, name()},
	"nimboHoldTicket":      {clusterUsers, just("ticket")},
	"nimboListReleases":    {clusterUsers, name()},
	"nimboListSupervisors": {clusterUsers, just()},
	"nimboSetDrained":      {"admin", just(nodeHost, false)},
	"nimboGetStatus":       {clusterUsers, just()},
	"nimboGetUsage":        {clusterUsers, just()},
	"nimboListBlobs":       {everyone, just("", int32(1000))},
	"nimboListDeleted":     {everyone, just()},
	"nimboGetHistory":      {blobReaders, name()},
	"nimboBeginDownload":   {blobReaders, firstRevision(false)},
	"nimboPlanRestore":     {owners, firstRevision(true)},
	"nimboRestore":         {owners, firstRevision(true, "9.0")},
	"nimboRollback":        {owners, afterKill(name(int32(0), int32(0), int32(0)))},
}

// undeclared has the calls that can be denied, but for which Storm declares no exception.
var undeclared = []string{"getLogConfig", "setLogConfig", "setWorkerProfiler", "getComponentPendingProfileActions", "processWorkerMetrics"}

// property is a topology and a blob of one name, which the reader may read, and a jar in the inbox. All are the owner's.
type property struct{ name, id, jar string }

// A visit is one role's call.
type visit struct {
	property
	t             *testing.T
	role          string
	caller, owner *drive.Client
}

func just(args ...any) func(visit) []any { return func(visit) []any { return args } }

func name(rest ...any) func(visit) []any {
	return func(v visit) []any { return append([]any{v.name}, rest...) }
}

func id(rest ...any) func(visit) []any {
	return func(v visit) []any { return append([]any{v.id}, rest...) }
}

// afterKill ends the topology first, unless it is the one that all calls share.
func afterKill(args func(visit) []any) func(visit) []any {
	return func(v visit) []any {
		if v.name != "common" {
			v.owner.Kill(v.name)
			testbed.Eventually(v.t, drive.Patience, "a release", func() bool { return len(v.owner.Releases(v.name)) == 1 && !v.owner.Releases(v.name)[0].Running })
		}
		return args(v)
	}
}

// firstRevision gives the blob's key and first revision. It can replace that content first, unless all calls share it.
func firstRevision(replace bool, rest ...any) func(visit) []any {
	return func(v visit) []any {
		var history []client.BlobRevision
		drive.Must(v.t, json.Unmarshal([]byte(must(v.owner.Own().NimboGetHistory(v.t.Context(), v.name))(v.t)), &history))
		if replace && v.name != "common" {
			v.owner.Update(v.name, []byte("replaced"))
		}
		return append([]any{v.name, history[0].Revision}, rest...)
	}
}

// session gives the caller a session of its own or, if it may not begin one, the owner's.
func session(begin func(visit, *drive.Client) (string, error), rest ...any) func(visit) []any {
	return func(v visit) []any {
		session, err := begin(v, v.caller)
		if err != nil {
			session = must(begin(v, v.owner))(v.t)
		}
		return append([]any{session}, rest...)
	}
}

func beginJar(v visit, c *drive.Client) (string, error) { return c.BeginFileUpload(v.t.Context()) }

func beginUpdate(v visit, c *drive.Client) (string, error) {
	return c.BeginUpdateBlob(v.t.Context(), v.name)
}

func beginDownload(v visit, c *drive.Client) (string, error) {
	begun, err := c.BeginBlobDownload(v.t.Context(), v.name)
	if err != nil {
		return "", err
	}
	return begun.Session, nil
}

func submission(rest ...any) func(visit) []any {
	return func(v visit) []any {
		if slices.Contains(strings.Fields(clusterUsers), v.role) {
			v.jar = v.caller.PutJar([]byte("a jar"))
		}
		return append([]any{fmt.Sprint(v.role, len(rest)), v.jar, "{}", drive.WordCount()}, rest...)
	}
}

// prepare returns the call, which also checks what its reply reveals. It goes by the method's name, so that a rule cannot test another call than its own.
func (v visit) prepare(method string) (call func(*testing.T) error) {
	args, values := rules[method].args(v), []reflect.Value{reflect.ValueOf(v.t.Context())}
	for _, arg := range args {
		values = append(values, reflect.ValueOf(arg))
	}
	return func(t *testing.T) error {
		var results []any
		for _, result := range reflect.ValueOf(v.caller.Own()).MethodByName(strings.ToUpper(method[:1]) + method[1:]).Call(values) {
			results = append(results, result.Interface())
		}
		checkRevealed(t, method, v.role, args, results)
		err, _ := results[len(results)-1].(error)
		return err
	}
}

func newProperty(t *testing.T, owner *drive.Client, name string) property {
	t.Helper()
	code := drive.WordCount()
	code.Bolts[ownersBolt] = code.Bolts["count"]
	conf := fmt.Sprintf(`{"topology.readonly.users": ["reader"], "own": %q}`, ownersConf)
	drive.Must(t, owner.SubmitTopologyWithOpts(t.Context(), name, owner.PutJar([]byte("a jar")), conf, code, &wire.SubmitOptions{
		InitialStatus: wire.TopologyInitialStatus_ACTIVE, Creds: &wire.Credentials{Creds: map[string]string{"own": ownersCredential}},
	}))
	putShared(t, owner, name)
	id := must(owner.GetTopologySummaryByName(t.Context(), name))(t).ID
	return property{name: name, id: id, jar: owner.PutJar([]byte("a jar"))}
}

func putShared(t *testing.T, owner *drive.Client, key string) {
	t.Helper()
	upload := must(owner.BeginCreateBlob(t.Context(), key, granting("reader", read)))(t)
	drive.Must(t, owner.Send(upload, []byte(ownersContent), drive.Chunk))
	drive.Must(t, owner.FinishBlobUpload(t.Context(), upload))
}

// dialRoles connects the anonymous caller to the ordinary port, and the others by mutual TLS.
func dialRoles(t *testing.T, cluster *drive.Cluster) map[string]*drive.Client {
	ca := testbed.NewCA(t)
	mutual, addr := drive.ServeTLS(t, ca)
	n := cluster.Nimbo(enforced, mutual, settings{"nimbus.users": []string{"owner", "reader", "colleague"}})
	n.Start()
	clients := map[string]*drive.Client{"anonymous": drive.Dial(t, n.Addr)}
	must(clients["anonymous"].ListBlobs(t.Context(), ""))(t) // both ports are open once one answers
	for role := range strings.FieldsSeq(everyone) {
		if clients[role] == nil {
			clients[role] = must(drive.TryDial(t, addr, showing(t, ca, ca.Issue(t, role))))(t)
		}
	}
	clients["admin"].AwaitLead()
	return clients
}

func TestEveryCallForEveryRole(t *testing.T) {
	t.Parallel()
	methods := slices.Sorted(maps.Keys(wire.NewNimboProcessor(nil).ProcessorMap()))
	for _, method := range methods {
		if rules[method].args == nil {
			t.Fatalf("%s has no rule", method)
		}
	}
	cluster := drive.NewCluster(t)
	clients := dialRoles(t, cluster)
	owner := clients["owner"]
	node := drive.StartSupervisor(t, cluster.ZK, drive.SupervisorConfig{ID: "node", Host: nodeHost, Slots: 1, Storm1: true})
	common := newProperty(t, owner, "common")
	putShared(t, owner, ownersKey)
	putShared(t, owner, ownersDeleted)
	drive.Must(t, owner.DeleteBlob(t.Context(), ownersDeleted))
	testbed.Eventually(t, drive.Patience, "a worker", func() bool { return len(node.Workers(common.id)) == 1 })
	each := func(allowed bool, do func(method, role string)) {
		for _, method := range methods {
			for role := range strings.FieldsSeq(everyone) {
				if slices.Contains(strings.Fields(rules[method].allowed), role) == allowed {
					do(method, role)
				}
			}
		}
	}

	denied := map[string]func(*testing.T) error{}
	each(false, func(method, role string) {
		denied[method+role] = visit{common, t, role, clients[role], owner}.prepare(method)
	})
	unchanged := cluster.Unchanged("/supervisors", "/workerbeats", "/nimbo/blobs/.nimbo")
	each(false, func(method, role string) {
		t.Run(role+" may not "+method, func(t *testing.T) {
			if err := denied[method+role](t); slices.Contains(undeclared, method) {
				drive.Throws[thrift.TApplicationException](t, err, blobstore.ErrDenied.Error())
			} else {
				drive.Throws[denial](t, err)
			}
		})
	})
	unchanged()

	each(true, func(method, role string) {
		t.Run(role+" may "+method, func(t *testing.T) {
			v := visit{common, t, role, clients[role], owner}
			if rules[method].allowed == owners { // the call may spoil it for the next
				v.property = newProperty(t, owner, method+"-"+role)
			}
			drive.Must(t, v.prepare(method)(t))
		})
	})
}
