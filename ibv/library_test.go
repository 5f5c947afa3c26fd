//go:build linux && cgo && (amd64 || arm64)

package ibv_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/ibv"
)

// TestLibraryTrouble runs itself again with a stand-in for libibverbs, which the
// loader finds before the real one.
func TestLibraryTrouble(t *testing.T) {
	cases := map[string]struct {
		source string // of the stand-in, or empty for a file that is no library
		want   error
	}{
		"unloadable":     {"", ibv.ErrNoLibrary},
		"missing symbol": {"void *ibv_get_device_list(int *n) { static char device[1024]; static void *list[2] = {device}; return list; }", errors.ErrUnsupported},
		"empty list":     {"void *ibv_get_device_list(int *n) { static void *list[1]; return list; }", ibv.ErrNoDevice},
		"no kernel":      {"void *ibv_get_device_list(int *n) { errno = ENOSYS; return 0; }", ibv.ErrNoDevice},
		"no permission": {`void *ibv_get_device_list(int *n) { static char device[1024]; static void *list[2] = {device}; return list; }
			void *ibv_open_device(void *d) { static int calls; errno = calls++ ? EACCES : EINTR; return 0; }`, os.ErrPermission},
	}
	if name := os.Getenv("GOIBV_TEST_LIBRARY"); name != "" {
		_, err := ibv.Open("")
		for _, cause := range []error{ibv.ErrNoLibrary, ibv.ErrNoDevice, errors.ErrUnsupported, os.ErrPermission} {
			assert.Equal(t, errors.Is(cause, cases[name].want), errors.Is(err, cause), "%v is %v", err, cause)
		}
		return
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			library := filepath.Join(dir, "libibverbs.so.1")
			require.NoError(t, os.WriteFile(library, []byte("no library"), 0o644))
			if c.source != "" {
				cc := exec.Command("cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-")
				cc.Stdin = strings.NewReader("#include <errno.h>\n" + c.source)
				out, err := cc.CombinedOutput()
				require.NoError(t, err, "%s", out)
			}
			self := exec.Command(os.Args[0], "-test.run=^TestLibraryTrouble$")
			self.Env = append(os.Environ(), "LD_LIBRARY_PATH="+dir, "GOIBV_TEST_LIBRARY="+name)
			out, err := self.CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
}
