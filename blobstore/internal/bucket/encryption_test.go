package bucket

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"golang.org/x/text/encoding/unicode"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// leastPrivilege is all that Nimbo needs of a bucket, for a store under a prefix.
const leastPrivilege = `{"Version": "2012-10-17", "Statement": [
	{"Effect": "Allow", "Resource": "arn:aws:s3:::%[1]s",
	 "Action": ["s3:ListBucket", "s3:ListBucketMultipartUploads", "s3:GetBucketLocation"]},
	{"Effect": "Allow", "Resource": "arn:aws:s3:::%[1]s/storm/*",
	 "Action": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]}]}`

// writes makes an object in each way that there is.
var writes = map[string]func(t *testing.T, b Bucket, name string, data []byte) error{
	"put": func(t *testing.T, b Bucket, name string, data []byte) error {
		return WriteAll(t.Context(), b, name, data)
	},
	"create": func(t *testing.T, b Bucket, name string, data []byte) error { return b.Create(t.Context(), name, data) },
	"multipart": func(t *testing.T, b Bucket, name string, data []byte) error {
		upload, err := b.Begin(t.Context(), name)
		if err != nil {
			return err
		}
		must(t, upload.Put(t.Context(), Part{Number: 1, Body: section(data), CRC32C: checksum(data)}))
		return upload.Complete(t.Context())
	},
}

func wantWritesRefused(t *testing.T, config Config, words ...string) {
	t.Helper()
	for name, write := range writes {
		wantError(t, write(t, open(t, config), "refused/"+name, []byte("data")), ErrMisconfigured, words...)
	}
}

func TestSecureServer(t *testing.T) {
	ca := testbed.NewCA(t)
	server := testbed.NewSecureMinIO(t, ca)
	name := server.NewBucket(t)
	under := func(prefix, encryption, key string) Config {
		return Config{URL: "s3://" + name + "/" + prefix, Endpoint: server.Endpoint, CAFile: ca.PEM, Encryption: encryption, KMSKeyID: key}
	}

	for header, config := range map[string]Config{"AES256": under("s3", "sse-s3", ""), "aws:kms": under("kms", "sse-kms", testbed.KMSKey)} {
		t.Run(config.Encryption, func(t *testing.T) {
			b := open(t, config)
			for way, write := range writes {
				must(t, write(t, b, way, random(100_000)))
				wantContent(t, b, way, random(100_000))
				info, err := server.Client().StatObject(t.Context(), name, b.(*s3).prefix+way, minio.StatObjectOptions{})
				must(t, err)
				kind, key := info.Metadata.Get("X-Amz-Server-Side-Encryption"), info.Metadata.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id")
				if kind != header || !strings.HasSuffix(key, config.KMSKeyID) {
					t.Errorf("%s is encrypted by %q with the key %q", way, kind, key)
				}
			}
		})
	}
	t.Run("objects of other settings", func(t *testing.T) {
		configs := []Config{under("mixed", "", ""), under("mixed", "sse-s3", ""), under("mixed", "sse-kms", testbed.KMSKey)}
		for i, writer := range configs {
			for way, write := range writes {
				name := fmt.Sprint(way, i)
				must(t, write(t, open(t, writer), name, random(100)))
				for j, reader := range configs {
					if err := open(t, reader).CheckEncryption(t.Context(), name); (err == nil) != (i == j) {
						t.Errorf("%s with %q, checked with %q: %v", way, writer.Encryption, reader.Encryption, err)
					}
				}
			}
		}
	})
	t.Run("unknown key", func(t *testing.T) { wantWritesRefused(t, under("x", "sse-kms", "other"), "nimbo.s3.kms.key.id") })
	t.Run("authority", func(t *testing.T) { testAuthority(t, under("ca", "", "")) })

	t.Run("least privilege", func(t *testing.T) {
		server.Restrict(t, fmt.Sprintf(leastPrivilege, name))
		for i, test := range []func(*testing.T, Bucket){testObjects, testRanges, testCreate, testList, testMultipart, testAbort} {
			test(t, open(t, under(fmt.Sprint("storm/", i), "sse-kms", "")))
		}
		wantWritesRefused(t, under("elsewhere", "", ""), "must be allowed")
	})
}

func testAuthority(t *testing.T, config Config) {
	pem, err := os.ReadFile(config.CAFile)
	must(t, err)
	windows, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(string(pem), "\n", "\r\n"))
	must(t, err)
	config.CAFile = filepath.Join(t.TempDir(), "ca.pem")
	_, err = Open(config)
	wantError(t, err, ErrMisconfigured, "nimbo.s3.ca.file", "no such file")

	for _, text := range []string{"\ufeff" + string(pem), windows} {
		must(t, os.WriteFile(config.CAFile, []byte(text), 0o600))
		must(t, WriteAll(t.Context(), open(t, config), "a", nil))
	}
	must(t, os.WriteFile(config.CAFile, pem[:100], 0o600))
	_, err = Open(config)
	wantError(t, err, ErrMisconfigured, "nimbo.s3.ca.file", "no certificate")

	config.CAFile = ""
	wantWritesRefused(t, config, "not trusted", "nimbo.s3.ca.file")
}

func TestServerThatDoesNotEncrypt(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.S3) {
		for _, encryption := range []string{"sse-s3", "sse-kms"} {
			config := Config{URL: "s3://" + server.NewBucket(t), Endpoint: server.Endpoint, Encryption: encryption}
			wantWritesRefused(t, config, "nimbo.s3.encryption")
		}
	})
}
