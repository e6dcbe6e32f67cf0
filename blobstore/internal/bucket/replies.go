package bucket

import (
	"fmt"
	"io"
	"net/http"
)

const (
	maxHeaders = 256 << 10
	// maxErrorBody is where the body of a refusal is cut. Its status still counts.
	maxErrorBody = 64 << 10
	// maxDocument bounds the other replies that are parsed. A page of a listing is the largest, with some 400 KB.
	maxDocument = 16 << 20
)

var errLongReply = fmt.Errorf("the reply is over the limit of %d MiB", maxDocument>>20)

// boundBody limits every body but an object's, since the library reads them into memory.
func boundBody(request *http.Request, response *http.Response) {
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		response.Body = &boundedBody{ReadCloser: response.Body, left: maxErrorBody, end: io.EOF}
	case request.Method != http.MethodGet || request.URL.RawQuery != "":
		response.Body = &boundedBody{ReadCloser: response.Body, left: maxDocument, end: errLongReply}
	}
}

type boundedBody struct {
	io.ReadCloser
	left int
	end  error
}

func (b *boundedBody) Read(p []byte) (int, error) {
	if b.left == 0 {
		return 0, b.end
	}
	n, err := b.ReadCloser.Read(p[:min(len(p), b.left)])
	b.left -= n
	return n, err
}
