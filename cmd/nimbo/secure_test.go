package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/transport"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestCommandsLogInAndKeepTheirCredentials(t *testing.T) {
	cert := testbed.NewCA(t).Issue(t, "alice")
	for name, settings := range map[string]map[string]any{
		"plain":  {"nimbus.thrift.transport": testbed.PlainTransport},
		"digest": {"storm.thrift.transport": testbed.DigestTransport, testbed.JAASKey: testbed.JAAS(t, map[string]string{"a": "b"}, "a")},
		"tls": testbed.With(cert.Stores("nimbus.thrift.tls.server."), cert.Stores("nimbus.thrift.tls.client."),
			map[string]any{"nimbus.thrift.tls.port": 1, "nimbus.thrift.client.use.tls": true}),
	} {
		endpoints, err := transport.NimbusEndpoints(&conf.Settings{Private: settings}, nil)
		if err != nil {
			t.Fatal(err)
		}
		n, line := startScriptedWith(t, endpoints[len(endpoints)-1].Transport), "rebalance words"
		for key, value := range testbed.With(settings, map[string]any{"nimbus.thrift.tls.port": n.port}) {
			line += fmt.Sprintf(" -c %s=%v", key, value)
		}
		cmd, stderr := n.nimbo(line)
		if err := cmd.Run(); err != nil {
			t.Fatalf("%s: %v: %s", name, err, stderr)
		}
		if sent := (<-n.sent).(*wire.RebalanceOptions); sent.TopologyConfOverrides != nil {
			t.Errorf("%s: the topology was given %s", name, *sent.TopologyConfOverrides)
		}
		if cmd, stderr = n.nimbo("list"); cmd.Run() == nil || !strings.Contains(stderr.String(), "this port needs") {
			t.Errorf("%s: without the settings: %s", name, stderr)
		}
	}
}
