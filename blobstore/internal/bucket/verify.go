package bucket

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/minio/minio-go/v7"
)

// A method is how a store is made to verify the bytes of a write. Stores that do not know a checksum may take it without
// a word, so the only way to tell is to send a wrong one.
type method int

// The methods, in the order in which they are tried. MD5 costs several times as much CPU as CRC32C.
const (
	byCRC32C method = iota
	byContentMD5
	// byETag compares the ETag of the reply with the MD5, so damage shows only once it is stored.
	byETag
)

func (m method) String() string {
	return [...]string{"CRC32C", "Content-MD5", "the MD5 in the ETag"}[m]
}

const checksumHeader = "X-Amz-Checksum-Crc32c"

// digest is the checksum that goes with a body, in Base64. At most one is set.
type digest struct{ crc32c, md5 string }

// A sender makes one request that stores a body, as an object or as a part.
type sender func(ctx context.Context, body io.Reader, size int64, d digest) (etag string, err error)

func encodeChecksum(crc32c uint32) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32c))
}

// ExtendCRC32C returns the checksum of some bytes followed by the part, given that of the bytes. It reads neither.
func (p Part) ExtendCRC32C(before uint32) uint32 {
	if before == 0 { // as for no bytes
		return p.CRC32C
	}
	joined, _ := minio.ChecksumCRC32C.FullObjectChecksum([]minio.ObjectPart{ // which fails only for a malformed checksum
		{PartNumber: 1, ChecksumCRC32C: encodeChecksum(before)},
		{PartNumber: 2, ChecksumCRC32C: encodeChecksum(p.CRC32C), Size: p.Body.Size()},
	})
	return binary.BigEndian.Uint32(joined.Raw())
}

// digestOf returns the digest that a method sends, and the ETag that it expects, if any.
func (m method) digestOf(ctx context.Context, body *io.SectionReader, crc32c uint32) (d digest, etag string, err error) {
	if m == byCRC32C && body.Size() > 0 { // the body is checked as it is sent
		return digest{crc32c: encodeChecksum(crc32c)}, "", nil
	}
	sum := md5.New()
	if _, err := io.Copy(sum, &checkedBody{ctx: ctx, body: body, want: crc32c}); err != nil {
		return d, "", err
	}
	switch m {
	case byCRC32C:
		d.crc32c = encodeChecksum(crc32c)
	case byContentMD5:
		d.md5 = base64.StdEncoding.EncodeToString(sum.Sum(nil))
	case byETag:
		etag = hex.EncodeToString(sum.Sum(nil))
	}
	return d, etag, nil
}

var errWrongETag = fmt.Errorf("%w: the ETag is not the MD5 of what was sent, so it was damaged on the way", ErrUnavailable)

// write makes one attempt to store a body, and fails unless the store has those very bytes.
func (m method) write(ctx context.Context, send sender, body *io.SectionReader, crc32c uint32) (etag string, err error) {
	d, wanted, err := m.digestOf(ctx, body, crc32c)
	if err != nil {
		return "", err
	}
	etag, err = send(ctx, &checkedBody{ctx: ctx, body: body, want: crc32c}, body.Size(), d)
	if err == nil && wanted != "" && !strings.EqualFold(etag, wanted) {
		return "", errWrongETag
	}
	return etag, err
}

// methodForObjects returns how writes of whole objects are verified.
func (s *s3) methodForObjects(ctx context.Context) (method, error) {
	return s.objectMethod.get(ctx, func(ctx context.Context) (method, error) {
		first := byCRC32C
		if s.env.checksumsWhenRequired {
			first = byContentMD5
		}
		return firstThatWorks(first, "an object", func(m method) (bool, error) {
			name := newProbeName()
			t := trial{s3: s, method: m, send: s.objectSender(name, false)}
			defer func() {
				if t.mayHaveStored {
					_ = tidy(ctx, name, s.Delete) // nothing trips over a probe that stays
				}
			}()
			return t.works(ctx)
		})
	})
}

// methodForParts is never better than methodForObjects, and may be worse.
func (s *s3) methodForParts(ctx context.Context) (method, error) {
	return s.partMethod.get(ctx, func(ctx context.Context) (method, error) {
		first, err := s.methodForObjects(ctx)
		if err != nil {
			return 0, err
		}
		return firstThatWorks(min(first, byContentMD5), "a part", func(m method) (bool, error) {
			works, err := s.tryOnParts(ctx, m)
			if m == byCRC32C && errors.As(err, new(refusal)) {
				return false, nil
			}
			return works, err
		})
	})
}

// tryOnParts goes on to the end of an upload for CRC32C, which has to be announced at its start and repeated there.
func (s *s3) tryOnParts(ctx context.Context, m method) (bool, error) {
	name := newProbeName()
	defer func() { _ = tidy(ctx, name, s.Abort) }()
	upload, err := s.begin(ctx, name, m)
	if err != nil {
		return false, err
	}
	t := trial{s3: s, method: m, send: upload.partSender(1)}
	if works, err := t.works(ctx); !works || m != byCRC32C {
		return works, err
	}
	data := []byte(probeContent)
	if err := upload.Put(ctx, Part{Number: 1, Body: section(data), CRC32C: checksum(data)}); err != nil {
		return false, err
	}
	defer func() { _ = tidy(ctx, name, s.Delete) }()
	return true, upload.Complete(ctx)
}

func firstThatWorks(first method, what string, works func(method) (bool, error)) (method, error) {
	for m := first; m <= byETag; m++ {
		if ok, err := works(m); ok || err != nil {
			return m, err
		}
	}
	return 0, unfit(rightBytes, "it takes %s with a wrong checksum, and its ETag is not the MD5 of the bytes", what)
}

// A trial finds out whether a store verifies writes by one method.
type trial struct {
	s3            *s3
	method        method
	send          sender
	mayHaveStored bool
}

// works is false if the store takes a wrong checksum, or refuses a right one. With the last method there is no checksum
// to blame, so a refusal is an error.
func (t *trial) works(ctx context.Context) (bool, error) {
	if t.method == byETag {
		err := t.sendRight(ctx)
		if errors.Is(err, errWrongETag) {
			return false, nil
		}
		return err == nil, err
	}
	rejection, err := t.sendWrong(ctx)
	if err != nil || rejection.StatusCode == 0 || badDigest(rejection.Code) {
		return badDigest(rejection.Code), err
	}
	// The store does not say that the checksum is the reason. It is, if only the wrong one is refused, and each time.
	if err := t.sendRight(ctx); errors.As(err, new(refusal)) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	rejection, err = t.sendWrong(ctx)
	return rejection.StatusCode != 0, err
}

func (t *trial) sendRight(ctx context.Context) error {
	t.mayHaveStored = true
	data := []byte(probeContent)
	return t.s3.retry(ctx, func(ctx context.Context) error {
		_, err := t.method.write(ctx, t.send, section(data), checksum(data))
		return err
	})
}

// sendWrong returns the zero rejection if the store takes the write.
func (t *trial) sendWrong(ctx context.Context) (rejection minio.ErrorResponse, err error) {
	other := []byte("These are not the bytes that are sent.")
	wrong, _, err := t.method.digestOf(ctx, section(other), checksum(other))
	if err != nil {
		return rejection, err
	}
	err = t.s3.retry(ctx, func(ctx context.Context) error {
		_, err := t.send(ctx, strings.NewReader(probeContent), int64(len(probeContent)), wrong)
		r := reply(err)
		t.mayHaveStored = t.mayHaveStored || r.StatusCode < http.StatusBadRequest
		if err != nil && (badDigest(r.Code) || r.StatusCode == http.StatusInternalServerError || errors.As(t.s3.classify(err), new(refusal))) {
			rejection = r
			return nil
		}
		return err
	})
	return rejection, err
}
