package bucket

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// classifyFetch only quotes the cause, so that neither an EOF nor an inner deadline passes for the caller's own.
func classifyFetch(ctx context.Context, name string, err error) error {
	said := fmt.Sprintf("get S3 credentials from %s: %s", name, fetchFailure(err))
	switch {
	case ctx.Err() != nil:
		return final{fmt.Errorf("%w: get S3 credentials from %s: no answer in %v", ErrUnavailable, name, fetchTimeout)}
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return misconfigured("%s (nimbo.s3.ca.file or AWS_CA_BUNDLE names a private authority)", said)
	case serviceBusy(err), networkFault(err):
		return fmt.Errorf("%w: %s", ErrUnavailable, said)
	}
	return misconfigured("%s", said)
}

// serviceBusy reports whether a source answered with a fault that passes.
func serviceBusy(err error) bool {
	if status := replyStatus(err); status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
		return true
	}
	refusal, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return false
	}
	_, throttled := retry.DefaultThrottleErrorCodes[refusal.ErrorCode()]
	return throttled || refusal.ErrorCode() == "IDPCommunicationError"
}

// replyStatus returns the HTTP status of a source's refusal, or 0.
func replyStatus(err error) int {
	var reply interface{ HTTPStatusCode() int }
	if errors.As(err, &reply) {
		return reply.HTTPStatusCode()
	}
	return 0
}

func networkFault(err error) bool {
	return errors.As(err, new(*smithyhttp.RequestSendError)) || errors.As(err, new(*net.OpError)) ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, io.ErrUnexpectedEOF)
}

// fetchFailure describes an error of the SDK's, whose own words would quote the output of a credential_process.
func fetchFailure(err error) string {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "credential_process failed: " + exit.String()
	} else if start, ok := errors.AsType[*exec.Error](err); ok {
		return "credential_process needs a shell: " + start.Error()
	} else if errors.As(err, new(*processcreds.ProviderError)) {
		return "credential_process did not print JSON with Version 1, AccessKeyId and SecretAccessKey"
	} else if refusal, ok := errors.AsType[smithy.APIError](err); ok && replyStatus(err) != 0 {
		return firstLine(fmt.Sprintf("status %d %s: %s", replyStatus(err), refusal.ErrorCode(), refusal.ErrorMessage()))
	}
	return firstLine(err.Error())
}
