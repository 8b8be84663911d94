package plait_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"plait.dev/plait"
)

var ctx = context.Background()

// A role is what a child process does. It prints its address, and then serves.
type role func(way string)

var roles = map[string]role{}

func TestMain(m *testing.M) {
	os.Setenv("PLAIT_NET_DEVICES", "lo")
	if name, way, isChild := strings.Cut(os.Getenv("PLAIT_TEST_ROLE"), " "); isChild {
		go func() {
			io.Copy(io.Discard, os.Stdin)
			os.Exit(0)
		}()
		roles[name](way)
		return
	}
	os.Exit(m.Run())
}

type child struct {
	*exec.Cmd
	address string
}

// spawn starts this program again in a role. It ends with the test, or with this process.
func spawn(t testing.TB, name, way string) child {
	command := exec.Command(must(os.Executable()))
	command.Env = append(os.Environ(), "PLAIT_TEST_ROLE="+name+" "+way)
	command.Stderr = os.Stderr
	must(command.StdinPipe())
	lines := bufio.NewReader(must(command.StdoutPipe()))
	ok(command.Start())
	t.Cleanup(func() {
		command.Process.Kill()
		command.Wait()
	})
	return child{command, strings.TrimSpace(must(lines.ReadString('\n')))}
}

// stop returns when every thread of the child is stopped.
func (c child) stop() {
	ok(c.Process.Signal(syscall.SIGSTOP))
	must(syscall.Wait4(c.Process.Pid, nil, syscall.WUNTRACED, nil))
}

// listen is for a child. The ways are "plait", and Go's own "tcp" and "unix".
func listen(way string) (listener net.Listener) {
	switch way {
	case "plait":
		listener = must(plait.Listen("tcp", "127.0.0.1:0"))
	case "tcp":
		listener = must(net.Listen("tcp", "127.0.0.1:0"))
	case "unix":
		listener = must(net.Listen("unix", fmt.Sprint("@plait-test-", os.Getpid())))
	}
	fmt.Println(listener.Addr())
	return listener
}

func dial(ctx context.Context, way, address string) (net.Conn, error) {
	if way == "plait" {
		return plait.DialContext(ctx, "tcp", address)
	}
	return new(net.Dialer).DialContext(ctx, way, address)
}

func connect(t testing.TB, way, address string) net.Conn {
	conn := must(dial(ctx, way, address))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func transportOf(conn net.Conn) string {
	return must(conn.(*plait.Conn).Endpoint().Path()).Transport
}

func onEach(t *testing.T, test func(t *testing.T, transport string)) {
	for _, transport := range []string{"shm", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			t.Setenv("PLAIT_TRANSPORTS", transport+",tcp")
			test(t, transport)
		})
	}
}
