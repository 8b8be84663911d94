package plait_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"plait.dev/plait"
)

var farewell = bytes.Repeat([]byte("farewell "), 5000)

func init() {
	roles["leave"] = func(way string) {
		conn := must(listen(way).Accept())
		must(conn.Write(farewell))
		ok(conn.Close())
		// On a busy machine the peer may take longer than that waits.
		ok(conn.(*plait.Conn).Endpoint().Close(ctx))
		os.Exit(0)
	}
	roles["echo"] = func(way string) {
		conn := must(listen(way).Accept())
		io.Copy(conn, conn)
		conn.Close()
		select {}
	}
}

func echoes(t *testing.T, conn net.Conn) {
	must(conn.Write([]byte("ping")))
	got := make([]byte, 4)
	must(io.ReadFull(conn, got))
	equal(t, string(got), "ping")
}

func TestWhatWasWrittenOutlivesItsProcess(t *testing.T) {
	onEach(t, func(t *testing.T, _ string) {
		server := spawn(t, "leave", "plait")
		conn := connect(t, "plait", server.address)
		ok(server.Wait())
		equal(t, bytes.Equal(must(io.ReadAll(conn)), farewell), true)
	})
}

func TestAKilledPeerEndsEveryWait(t *testing.T) {
	onEach(t, func(t *testing.T, _ string) {
		server := spawn(t, "echo", "plait")
		conn := connect(t, "plait", server.address)
		echoes(t, conn)
		e := conn.(*plait.Conn).Endpoint()
		send, call := e.StartSend(0, make([]byte, 8<<20)), e.StartCall(0)
		// By then the worker sleeps.
		time.AfterFunc(20*time.Millisecond, func() { server.Process.Kill() })
		_, err := conn.Read(make([]byte, 1))
		fails(t, err, syscall.ECONNRESET)
		_, err = send.Wait(ctx)
		fails(t, err, plait.ErrPeerLost)
		_, err = call.Wait(ctx)
		fails(t, err, plait.ErrPeerLost)
		ok(conn.Close())
	})
}

func TestAStoppedPeerHoldsNoDeadlineOrClose(t *testing.T) {
	onEach(t, func(t *testing.T, _ string) {
		server := spawn(t, "echo", "plait")
		conn := connect(t, "plait", server.address).(*plait.Conn)
		echoes(t, conn)
		server.stop()
		briefly, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		fails(t, conn.Endpoint().Send(briefly, 0, make([]byte, 8<<20)), context.DeadlineExceeded)
		ok(conn.SetDeadline(time.Now().Add(10 * time.Millisecond)))
		_, err := conn.Write(make([]byte, 64<<20))
		fails(t, err, os.ErrDeadlineExceeded)
		ok(conn.Close())
		// The close that was left to the background ends when the peer goes on.
		ok(server.Process.Signal(syscall.SIGCONT))
		ok(conn.Endpoint().Close(ctx))
	})
}

func TestChildrenInheritNoDescriptor(t *testing.T) {
	count := func() int { return bytes.Count(must(exec.Command("ls", "/proc/self/fd").Output()), []byte("\n")) }
	before := count()
	onEach(t, func(t *testing.T, _ string) {
		conn := connect(t, "plait", spawn(t, "echo", "plait").address)
		echoes(t, conn)
		equal(t, count(), before)
		echoes(t, conn)
	})
}

func TestAnEmptyHostIsEveryInterface(t *testing.T) {
	if len(must(net.Interfaces())) > 1 {
		t.Skip("it listens on every interface, so it runs only under tests/tools/loopback-only")
	}
	listener := must(plait.Listen("tcp", ":0"))
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	for _, address := range []string{fmt.Sprint(":", port), fmt.Sprint("localhost:", port), listener.Addr().String()} {
		near, far := connect(t, "plait", address), must(listener.Accept())
		equal(t, far.RemoteAddr().String(), near.LocalAddr().String())
		far.Close()
	}

	only6 := must(plait.Listen("tcp6", ""))
	defer only6.Close()
	port = only6.Addr().(*net.TCPAddr).Port
	connect(t, "plait", fmt.Sprint("[::1]:", port))
	_, err := plait.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	fails(t, err, plait.ErrRejected)
}
