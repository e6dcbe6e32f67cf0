package testbed

import (
	"os"
	"testing"
)

var sharedRclone = sharedS3(newRclone)

// Rclone returns the `rclone serve s3` that this process's tests share. It serves a directory.
func Rclone(t testing.TB) *S3 {
	t.Helper()
	return useShared(t, sharedRclone)
}

func newRclone(dir string) (*S3, error) {
	path, ok := program("rclone")
	if !ok {
		return nil, missing("rclone (needs rclone on PATH, or micromamba, mamba or conda and then `make tools`)")
	}
	s, addr, data, err := newS3(dir, "rclone")
	if err != nil {
		return nil, err
	}
	s.argv = []string{
		path, "serve", "s3", "--addr", addr, "--auth-key", accessKey + "," + secretKey,
		"--config", os.DevNull, "--cache-dir", data + "-cache", data,
	}
	return s, nil
}
