package release

import (
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
