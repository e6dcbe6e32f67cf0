package testbed

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// providerBucket is a new bucket, reached through a Provider.
type providerBucket struct {
	t      *testing.T
	client *minio.Core
	name   string
}

func behind(t *testing.T, quirks Quirks, lookup minio.BucketLookupType) providerBucket {
	server := AnyS3(t)
	host := strings.TrimPrefix(NewProvider(t, server, quirks).Endpoint, "http://")
	transport := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.Replace(host, "localhost", loopback, 1))
	}}
	client, err := minio.NewCore(host, &minio.Options{
		Creds: credentials.NewStaticV4(accessKey, secretKey, ""), BucketLookup: lookup, Transport: transport, MaxRetries: 1,
	})
	check(t, err)
	return providerBucket{t, client, server.NewBucket(t)}
}

func (b providerBucket) put(key, md5 string, options minio.PutObjectOptions) error {
	options.DisableContentSha256 = true
	_, err := b.client.PutObject(b.t.Context(), b.name, key, bytes.NewReader(content), int64(len(content)), md5, "", options)
	return err
}

// upload completes an upload of parts of these sizes, listing checksum for each.
func (b providerBucket) upload(key, checksum string, sizes ...int) error {
	ctx := b.t.Context()
	id, err := b.client.NewMultipartUpload(ctx, b.name, key, minio.PutObjectOptions{})
	check(b.t, err)
	var parts []minio.CompletePart
	for i, size := range sizes {
		part, err := b.client.PutObjectPart(ctx, b.name, key, id, i+1, bytes.NewReader(content[:size]), int64(size),
			minio.PutObjectPartOptions{DisableContentSha256: true})
		check(b.t, err)
		parts = append(parts, minio.CompletePart{PartNumber: i + 1, ETag: part.ETag, ChecksumCRC32C: checksum})
	}
	_, err = b.client.CompleteMultipartUpload(ctx, b.name, key, id, parts, minio.PutObjectOptions{})
	return err
}

func TestEveryProviderServesPlainRequests(t *testing.T) {
	const key = "a b/ü+=%"
	for name, quirks := range Providers {
		t.Run(name, func(t *testing.T) {
			b := behind(t, quirks, minio.BucketLookupDNS)
			check(t, b.put(key, "", minio.PutObjectOptions{}))
			wantObject(t, b.client.Client, b.name, key, content)
			check(t, b.upload("parts", "", len(content)))
			wantObject(t, b.client.Client, b.name, "parts", content)
			check(t, b.client.RemoveObject(t.Context(), b.name, "parts", minio.RemoveObjectOptions{}))
			page, err := b.client.ListObjectsV2(b.name, "", "a ", "", "", 10)
			if err != nil || len(page.Contents) != 1 || page.Contents[0].Key != key {
				t.Errorf("listed %v, %v; want only %q", page.Contents, err, key)
			}
		})
	}
}

func TestProvidersPlayTheirQuirks(t *testing.T) {
	const wrongCRC, wrongMD5 = "AAAAAA==", "AAAAAAAAAAAAAAAAAAAAAA=="
	var plain, ifAbsent minio.PutObjectOptions
	ifAbsent.SetMatchETagExcept("*")
	damaged := minio.PutObjectOptions{UserMetadata: map[string]string{"X-Amz-Checksum-Crc32c": wrongCRC}}
	overwrite := func(b providerBucket) error {
		check(b.t, put(b.t, AnyS3(b.t).Client(), b.name, "k", nil))
		return b.put("k", "", ifAbsent)
	}
	rewrite := func(b providerBucket) (err error) {
		poll(startTimeout, func() bool {
			err = b.put("k", "", plain)
			return err != nil
		})
		return err
	}
	for _, c := range []struct {
		provider, name, want string
		do                   func(providerBucket) error
	}{
		{"ceph", "condition", "PreconditionFailed", overwrite},
		{"cos", "condition", "", overwrite},
		{"oss", "condition", "NotImplemented", overwrite},
		{"gcs", "wrong CRC", "", func(b providerBucket) error { return b.put("k", "", damaged) }},
		{"b2", "any CRC", "InvalidArgument", func(b providerBucket) error { return b.put("k", "", damaged) }},
		{"r2", "two checksums", "InvalidRequest", func(b providerBucket) error { return b.put("k", wrongMD5, damaged) }},
		{"oss", "wrong MD5", "InvalidDigest", func(b providerBucket) error { return b.put("k", wrongMD5, plain) }},
		{"ceph", "part checksum", "", func(b providerBucket) error { return b.upload("k", wrongCRC, 1) }},
		{"gcs", "part checksum", "MalformedCompleteMultipartUploadRequest", func(b providerBucket) error { return b.upload("k", wrongCRC, 1) }},
		{"r2", "unequal parts", "InvalidPart", func(b providerBucket) error { return b.upload("k", "", 2, 1, 1) }},
		{"r2", "rewrite", "ServiceUnavailable", rewrite},
		{"gcs", "delete of nothing", "NoSuchKey", func(b providerBucket) error {
			return b.client.RemoveObject(b.t.Context(), b.name, "k", minio.RemoveObjectOptions{})
		}},
	} {
		t.Run(c.provider+" "+c.name, func(t *testing.T) {
			err := c.do(behind(t, Providers[c.provider], minio.BucketLookupDNS))
			if minio.ToErrorResponse(err).Code != c.want || (err == nil) != (c.want == "") {
				t.Errorf("got %#v, want the code %q", err, c.want)
			}
		})
	}
}

func TestOnlySomeProvidersServePathStyle(t *testing.T) {
	for name, quirks := range Providers {
		err := behind(t, quirks, minio.BucketLookupPath).put("k", "", minio.PutObjectOptions{})
		if minio.ToErrorResponse(err).Code != quirks.PathStyle.Code || (err != nil) != quirks.VirtualOnly {
			t.Errorf("%s: got %v, want the code %q", name, err, quirks.PathStyle.Code)
		}
	}
}
