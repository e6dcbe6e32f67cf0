package conf

import (
	"strings"
	"testing"
)

const withSecrets = minimal + `
storm.zookeeper.auth.scheme: digest
storm.zookeeper.auth.payload: "storm:hunter2"
storm.zookeeper.ssl.keystore.password: hunter2
nimbus.thrift.tls.server.keystore.password: hunter2
ui.https.key.password: 12345
fs.s3a.secret.key: hunter2
nimbus.childopts: -Dpin=hunter2
ui.childopts: [-Xmx1g, "-Da.password=hunter2 hunter2"]
worker.childopts: -Xmx1g -Djavax.net.ssl.keyStorePassword="a hunter2" -Dpassword.file=/f
storm.metrics.reporters: [{class: A, password: hunter2}]
storm.group.mapping.service.params: {storm.fixed.group.mapping: {secret: [agents]}}
storm.zookeeper.topology.auth.payload: "t:needed"
storm.zookeeper.superACL: "digest:storm:needed"
topology.environment: {AWS_SECRET_ACCESS_KEY: needed, TZ: UTC}
`

func TestSecretsStayWithTheDaemon(t *testing.T) {
	inTree(t, map[string]string{"f": withSecrets})
	s := load(t, LoadNimbus, Source{File: "f"})
	equal(t, "ZooKeeperAuth", s.ZooKeeperAuth(), true)
	equal(t, "the private payload", s.Private.String("storm.zookeeper.auth.payload"), "storm:hunter2")

	stored, reply := string(s.Storm.JSON()), string(s.Storm.WithoutSecrets().JSON())
	equal(t, "secrets stored", strings.Count(stored, "hunter2")+strings.Count(stored, "12345"), 0)
	equal(t, "secrets for workers stored", strings.Count(stored, "needed"), 3)
	equal(t, "secrets for workers in a reply", strings.Count(reply, "needed"), 0)
	equal(t, "environment in a reply", s.Storm.WithoutSecrets().Map("topology.environment"), Map{"TZ": "UTC"})
	equal(t, "options", s.Storm.String("worker.childopts"), "-Xmx1g -Dpassword.file=/f")
	equal(t, "listed options", s.Storm.Strings("ui.childopts"), []string{"-Xmx1g"})
	equal(t, "groups", s.Storm.Map("storm.group.mapping.service.params"), s.Private.Map("storm.group.mapping.service.params"))
	_, overrides := s.Storm["storm.metrics.reporters"]
	equal(t, "overrides a worker's reporters", overrides, false)

	warnings := strings.Join(s.Warnings, "\n")
	equal(t, "warnings", []int{len(s.Warnings), strings.Count(warnings, "fs.s3a.secret.key"), strings.Count(warnings, "hunter2")}, []int{2, 1, 0})
}

func TestNoMessageShowsASecret(t *testing.T) {
	const key = "storm.zookeeper.ssl.keystore.password"
	sources := map[string]Source{}
	files := map[string]string{"good": minimal}
	for i, text := range []string{
		key + ": *hunter2", key + ": !hunter2", key + ": !hunter2 [a]", key + ": !!hunter2 a", key + ": [hunter2]",
		key + `: "hunter2`, key + ": @hunter2", key + ": hunter2: x", key + ":hunter2", key + ":hunter2: x",
		key + ":\u00a0hunter2: x", key + "=hunter2: x",
		"nimbus.seeds:\n  " + key + ": hunter2", "nimbus.thrift.port: 1\n  " + key + "=hunter2",
		"nimbus.childopts: [1, -Dpin=hunter2]", "storm.zookeeper.auth.scheme: storm:hunter2",
	} {
		name := string(rune('a' + i))
		files[name], sources[text] = minimal+text, Source{File: name}
	}
	for _, pairs := range [][]string{{key + ":hunter2"}, {key + ":hunter2=="}, {key + " hunter2"}, {key, "hunter2"}, {key + "=", "hunter2"}, {key + "=\xffhunter2"}} {
		sources[strings.Join(pairs, " -c ")] = Source{File: "good", Overrides: pairs}
	}
	inTree(t, files)
	for name, src := range sources {
		if _, err := LoadNimbus(src); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: want an error without the secret, got %v", name, err)
		}
	}
}

func TestSecuritySettingsAreAccepted(t *testing.T) {
	inTree(t, map[string]string{"f": minimal + `
storm.thrift.transport: org.apache.storm.security.auth.digest.DigestSaslTransportPlugin
supervisor.thrift.transport: org.apache.storm.security.auth.tls.TlsTransportPlugin
nimbus.thrift.tls.port: 6067
nimbus.authorizer: org.apache.storm.security.auth.authorizer.SimpleACLAuthorizer
nimbus.impersonation.authorizer: org.apache.storm.security.auth.authorizer.ImpersonationAuthorizer
nimbus.impersonation.acl: {ui: {hosts: ["*"], groups: [staff]}}
storm.blobstore.acl.validation.enabled: true
java.security.auth.login.config: jaas.conf
nimbus.childopts: -Djava.security.auth.login.config=jaas.conf
storm.zookeeper.auth.scheme: digest
storm.zookeeper.auth.payload: u:p
storm.zookeeper.ssl.enable: true
nimbo.access.log: "-"
nimbo.s3.ca.file: ca.pem
nimbo.s3.encryption: sse-kms
nimbo.s3.kms.key.id: alias/storm
`})
	s := load(t, LoadNimbus, Source{File: "f"})
	equal(t, "settings", []string{s.AccessLog, s.Store.CAFile, s.Store.Encryption, s.Store.KMSKeyID}, []string{"-", "ca.pem", "sse-kms", "alias/storm"})

	for pair, want := range map[string]string{
		"storm.zookeeper.auth.payload=null":   "storm.zookeeper.auth.payload is not set",
		"storm.zookeeper.superACL=storm":      "scheme:id",
		"nimbus.impersonation.acl={ui:[a]}":   "hosts and groups",
		"nimbo.s3.encryption=aes":             "sse-s3 or sse-kms",
		"nimbo.s3.encryption=sse-s3":          "nimbo.s3.kms.key.id needs",
		"nimbo.s3.endpoint=http://minio:9000": "nimbo.s3.ca.file needs",
		"nimbo.store.url=file:///d":           "does not encrypt a directory",
	} {
		_, err := LoadNimbus(Source{File: "f", Overrides: []string{pair}})
		fails(t, err, want)
	}
}
