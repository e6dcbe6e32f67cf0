package testbed

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"github.com/minio/minio-go/v7/pkg/signer"
)

// A Provider plays a hosted store's Quirks in front of a real server, whose buckets it serves.
//
// It signs each request again, so it checks neither a client's credentials nor its region, and takes no body that is
// signed in chunks.
type Provider struct {
	Endpoint string // http://localhost:<port>; a bucket is also served at <bucket>.localhost

	quirks    Quirks
	server    *S3
	transport *http.Transport

	mu        sync.Mutex
	written   map[string]time.Time // by path
	partSizes map[uploadPart]int64
}

type uploadPart struct {
	upload string
	number int
}

// NewProvider starts a proxy to server, which should have no quirks of its own.
func NewProvider(t testing.TB, server *S3, quirks Quirks) *Provider {
	p := &Provider{
		quirks:    quirks,
		server:    server,
		transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 32},
		written:   map[string]time.Time{},
		partSizes: map[uploadPart]int64{},
	}
	front := httptest.NewServer(http.HandlerFunc(p.serve))
	p.Endpoint = fmt.Sprintf("http://localhost:%d", front.Listener.Addr().(*net.TCPAddr).Port)
	t.Cleanup(func() {
		front.Config.Close()
		p.transport.CloseIdleConnections()
	})
	return p
}

func (p *Provider) serve(w http.ResponseWriter, in *http.Request) {
	r, virtual := p.toServer(in)
	refusal := p.refuse(r)
	if p.quirks.VirtualOnly && !virtual {
		refusal = cmp.Or(p.quirks.PathStyle, Refusal{http.StatusForbidden, "AccessDenied", "Use a virtual host."})
	}
	if refusal.Status == 0 && isCompletion(r) {
		refusal = p.complete(r)
	}
	if refusal.Status != 0 {
		_, _ = io.Copy(io.Discard, in.Body) // or the client may see a reset instead of the reply
		refusal.write(w)
		return
	}
	if p.quirks.Region != "" && r.URL.Query().Has("location") {
		fmt.Fprintf(w, "<LocationConstraint>%s</LocationConstraint>", p.quirks.Region)
		return
	}
	p.forward(w, r)
}

// toServer returns a copy of the request that addresses the server in path style.
func (p *Provider) toServer(in *http.Request) (r *http.Request, virtual bool) {
	r = in.Clone(in.Context())
	r.RequestURI = ""
	r.Host = strings.TrimPrefix(p.server.Endpoint, "http://")
	r.URL.Scheme = "http"
	r.URL.Host = r.Host
	bucket, _, virtual := strings.Cut(in.Host, ".localhost:")
	if virtual {
		r.URL.Path = "/" + bucket + r.URL.Path
	}
	r.URL.RawPath = s3utils.EncodePath(r.URL.Path)
	return r, virtual
}

func isCompletion(r *http.Request) bool {
	return r.Method == http.MethodPost && r.URL.Query().Has("uploadId")
}

func isObjectWrite(r *http.Request) bool {
	return r.Method == http.MethodPut && r.URL.RawQuery == "" || isCompletion(r)
}

func isChecksumHeader(name string) bool {
	return strings.HasPrefix(name, "X-Amz-Checksum-") || name == "X-Amz-Sdk-Checksum-Algorithm"
}

func dropChecksums(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return isChecksumHeader(name) })
}

// refuse returns the first Refusal that a request earns without its body being read.
func (p *Provider) refuse(r *http.Request) Refusal {
	var earned []Refusal
	if strings.HasPrefix(r.Header.Get("X-Amz-Content-Sha256"), "STREAMING-AWS4") {
		earned = append(earned, Refusal{http.StatusNotImplemented, "NotImplemented", "The test bed cannot sign chunks again."})
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(r.Header)), isChecksumHeader) {
		earned = append(earned, p.quirks.Checksum)
		if r.Header.Get("Content-Md5") != "" {
			earned = append(earned, p.quirks.TwoChecksums)
		}
	}
	if isObjectWrite(r) && r.Header.Get("If-None-Match") != "" {
		earned = append(earned, p.quirks.Condition)
	}
	if isObjectWrite(r) && p.justWritten(r.URL.Path) {
		earned = append(earned, p.quirks.QuickRewrite)
	}
	if p.quirks.DeleteOfNothing.Status != 0 && r.Method == http.MethodDelete && r.URL.RawQuery == "" && p.absent(r) {
		earned = append(earned, p.quirks.DeleteOfNothing)
	}
	return cmp.Or(earned...)
}

func (p *Provider) justWritten(path string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.written[path]) < time.Second
}

func (p *Provider) absent(r *http.Request) bool {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	_, err := p.server.client.StatObject(r.Context(), bucket, key, minio.StatObjectOptions{})
	return minio.ToErrorResponse(err).Code == minio.NoSuchKey
}

var (
	partChecksum = regexp.MustCompile(`<Checksum\w+>[^<]*</Checksum\w+>`)
	partETag     = regexp.MustCompile(`<ETag>[^<]*`)
)

// complete refuses the completion of an upload, or else gives it the body that the server expects.
func (p *Provider) complete(r *http.Request) Refusal {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if p.quirks.PartChecksum.Status != 0 && partChecksum.Match(body) {
		return p.quirks.PartChecksum
	}
	if p.quirks.UnequalParts.Status != 0 && p.unequalParts(r.URL.Query().Get("uploadId"), body) {
		return p.quirks.UnequalParts
	}
	if p.quirks.IgnoresChecksums {
		body = partChecksum.ReplaceAll(body, nil)
	}
	if p.quirks.UpperCaseETags {
		body = partETag.ReplaceAllFunc(body, func(element []byte) []byte {
			return append([]byte("<ETag>"), bytes.ToLower(element[len("<ETag>"):])...)
		})
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	r.ContentLength = int64(len(body))
	r.Header.Set("X-Amz-Content-Sha256", "UNSIGNED-PAYLOAD")
	select {
	case <-time.After(p.quirks.CompletionDelay):
	case <-r.Context().Done():
	}
	return Refusal{}
}

func (p *Provider) unequalParts(upload string, completion []byte) bool {
	var listed struct {
		Numbers []int `xml:"Part>PartNumber"`
	}
	if xml.Unmarshal(completion, &listed) != nil {
		return false // the server refuses it
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, number := range listed.Numbers {
		first := p.partSizes[uploadPart{upload, listed.Numbers[0]}]
		size := p.partSizes[uploadPart{upload, number}]
		if size > first || size < first && i < len(listed.Numbers)-1 {
			return true
		}
	}
	return false
}

// forward panics with http.ErrAbortHandler to close the client's connection.
func (p *Provider) forward(w http.ResponseWriter, r *http.Request) {
	if p.quirks.IgnoresChecksums {
		dropChecksums(r.Header)
	}
	if p.quirks.IgnoresCondition && isObjectWrite(r) {
		r.Header.Del("If-None-Match")
	}
	for _, name := range []string{"Content-Length", "Connection", "Expect", "X-Amz-Security-Token"} {
		r.Header.Del(name) // or it would be signed
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // the transport may still be reading r.Body as we reply
	resp, err := p.transport.RoundTrip(signer.SignV4(*r, accessKey, secretKey, "", "us-east-1"))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		p.noteWrite(r)
	}
	if p.quirks.WrongMD5.Status != 0 && resp.StatusCode == http.StatusBadRequest {
		body, _ := io.ReadAll(resp.Body)
		if bytes.Contains(body, []byte("<Code>BadDigest<")) {
			p.quirks.WrongMD5.write(w)
			return
		}
		resp.Body = io.NopCloser(bytes.NewReader(body))
	}
	if p.quirks.IgnoresChecksums {
		dropChecksums(resp.Header)
	}
	if etag := resp.Header.Get("ETag"); p.quirks.UpperCaseETags && etag != "" {
		resp.Header.Set("ETag", strings.ToUpper(etag))
	}
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	if _, err := io.Copy(w, resp.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

// noteWrite keeps what later refusals depend on, from a request that succeeded.
func (p *Provider) noteWrite(r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if isObjectWrite(r) {
		p.written[r.URL.Path] = time.Now()
	}
	query := r.URL.Query()
	if number, err := strconv.Atoi(query.Get("partNumber")); err == nil && r.Method == http.MethodPut {
		p.partSizes[uploadPart{query.Get("uploadId"), number}] = r.ContentLength
	}
}

func (r Refusal) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(r.Status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", r.Code, r.Message)
}
