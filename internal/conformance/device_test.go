package conformance

import (
	"testing"

	"github.com/goibv/goibv/internal/testenv"
)

func TestDevice(t *testing.T) { Run(t, SoftRoCE(testenv.Device(t))) }
