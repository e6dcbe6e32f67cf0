package coord

import (
	"log/slog"
	"maps"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestTLS(t *testing.T) {
	t.Parallel()
	ca, other := testbed.NewCA(t), testbed.NewCA(t)
	_, port, _ := net.SplitHostPort(testbed.NewSecureZooKeeper(t, ca))
	const ssl = "storm.zookeeper.ssl."
	configure := func(over conf.Map) (Config, error) {
		return ConfigOf(must(conf.FromMap(conf.Map{
			"storm.local.hostname": "localhost", "storm.zookeeper.servers": []string{"127.0.0.1"}, "storm.zookeeper.port": must(strconv.Atoi(port)),
			"storm.zookeeper.auth.scheme": "digest", "storm.zookeeper.auth.payload": "storm:secret",
			ssl + "enable": true, ssl + "hostnameVerification": true,
		}.With(ca.Issue(t, "nimbus").Stores(ssl), over))), slog.New(slog.DiscardHandler))
	}

	config := must(configure(nil))
	config.Patience = 2 * soon
	c := newTree(t, Connect(config))
	c.do(Create("/a", []byte("x")))
	c.holds("/a", "x", 0)
	if acl := must(c.ACL(t.Context(), "/a")); !maps.Equal(acl, ACL{DigestIdentity("storm:secret"): Full}) {
		t.Errorf("ACL = %v, want the digest without the certificate", acl)
	}

	for _, bad := range []struct {
		over  conf.Map
		cause string
	}{
		{conf.Map{ssl + "enable": false}, ssl + "enable"},
		{conf.Map{ssl + "keystore.path": nil}, ssl},
		{conf.Map{ssl + "truststore.path": other.P12}, "unknown authority"},
		{conf.Map{ssl + "truststore.path": other.P12, ssl + "hostnameVerification": false}, "unknown authority"},
	} {
		config := must(configure(bad.over))
		config.Patience = time.Millisecond
		refused := newTree(t, Connect(config))
		testbed.Eventually(t, soon, "an error with "+bad.cause, func() bool {
			err := errorOf(refused.Get(t.Context(), "/a"))
			want(t, err, ErrUnavailable)
			return err == nil || strings.Contains(err.Error(), bad.cause)
		})
		want(t, refused.Close(), nil)
	}

	_, err := configure(conf.Map{ssl + "keystore.password": "hunter2"})
	if err == nil || !strings.Contains(err.Error(), ssl+"keystore") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("with a wrong password: %v", err)
	}
}
