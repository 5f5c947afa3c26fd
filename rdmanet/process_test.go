//go:build linux

package rdmanet

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const roleVariable = "RDMANET_TEST_ROLE"

// TestMain lets the test binary be a peer in a process of its own.
func TestMain(m *testing.M) {
	role, address, _ := strings.Cut(os.Getenv(roleVariable), " ")
	if role == "" {
		os.Exit(m.Run())
	}
	if err := play(role, address); err != nil {
		log.Fatal(err)
	}
}

func play(role, address string) error {
	ctx := context.Background()
	if role == "memlock" {
		if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 8 << 20, Max: 8 << 20}); err != nil {
			return err
		}
		for count := range 100 {
			if _, err := Dial(ctx, address, Config{}); err != nil {
				fmt.Println(count, err)
				break
			}
		}
		return nil
	}
	c, err := Dial(ctx, address, strict)
	if err != nil {
		return err
	}
	rounds := map[string]int{"close": 1, "stream": 10_000}[role]
	for range rounds {
		if _, err := c.Write(noise(1, defaultBuffer)); err != nil {
			return err
		}
	}
	return c.Close()
}

func peerProcess(t *testing.T, role string, l *Listener) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env, cmd.Stderr, cmd.Dir = append(os.Environ(), roleVariable+"="+role+" "+l.Addr().String()), os.Stderr, "/"
	return cmd
}

func TestGuestPeerExitsAfterClose(t *testing.T) {
	l := listen(t, guestAddr, strict)
	require.NoError(t, peerProcess(t, "close", l).Run())
	got, err := io.ReadAll(accept(t, l))
	require.NoError(t, err)
	require.Equal(t, noise(1, defaultBuffer), got)
}

// With an hour's Timeout, only the connection manager's news can end this.
func TestGuestPeerKilled(t *testing.T) {
	eachPath(t, func(t *testing.T, cfg Config) {
		l := listen(t, guestAddr, cfg)
		peer := peerProcess(t, "stream", l)
		require.NoError(t, peer.Start())
		c := accept(t, l)
		blocked := make(chan error)
		go func() {
			_, err := c.Write(make([]byte, 2*defaultBuffer))
			blocked <- err
		}()
		_, err := io.CopyN(io.Discard, c, 5*defaultBuffer)
		require.NoError(t, err)
		require.NoError(t, peer.Process.Kill())
		_, err = io.Copy(io.Discard, c)
		require.ErrorIs(t, err, syscall.ECONNRESET)
		require.ErrorIs(t, <-blocked, syscall.ECONNRESET)
		require.ErrorContains(t, peer.Wait(), "killed")
	})
}

func TestGuestDefaultsFitMemlock(t *testing.T) {
	peer := peerProcess(t, "memlock", listen(t, guestAddr, strict))
	peer.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}} // root has no limit
	out, err := peer.Output()
	require.NoError(t, err)
	require.Regexp(t, `^64 dial rdma .*cannot allocate memory`, string(out))
}
