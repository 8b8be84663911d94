package plait_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"plait.dev/plait"
)

const (
	patience = time.Minute
	// A message this large is announced, and so its send waits for the receive.
	large = 4 << 20
)

// ctx never ends, but it could. A test that hangs is ended by the flag -timeout.
var ctx, endAll = context.WithCancel(context.Background())

// TestMain fails if any test has left a goroutine or a descriptor behind.
func TestMain(m *testing.M) {
	os.Setenv("PLAIT_NET_DEVICES", "lo")
	// Go's poller makes its descriptors on first use.
	if w, err := plait.NewWorker(nil); err == nil {
		w.Abort()
	}
	before := descriptors()
	code := m.Run()
	endAll()
	if left := leftovers(before); code == 0 && left != "" {
		fmt.Println("left behind:", left)
		code = 1
	}
	os.Exit(code)
}

func descriptors() int {
	return len(must(os.ReadDir("/proc/self/fd")))
}

// leftovers waits for plait's goroutines to end, and for no more than so many descriptors to be open.
func leftovers(allowed int) string {
	for end := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		stacks := make([]byte, 1<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
		left := ""
		if bytes.Contains(stacks, []byte("plait.dev/plait.")) {
			left = string(stacks)
		} else if open := descriptors(); open > allowed {
			left = fmt.Sprint(open-allowed, " descriptors")
		}
		if left == "" || time.Now().After(end) {
			return left
		}
	}
}

func failsWith(t *testing.T, err error, kind plait.Kind, text string) {
	t.Helper()
	fails(t, err, kind)
	if !strings.Contains(err.Error(), text) {
		t.Fatalf("%q does not say %q", err, text)
	}
}

func sameBytes(t *testing.T, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes %.20q, want %d bytes %.20q", len(got), got, len(want), want)
	}
}

// pattern has a period that no size of chunk is a multiple of.
func pattern(length int) []byte {
	period := make([]byte, 251)
	for index := range period {
		period[index] = byte(index + length)
	}
	return bytes.Repeat(period, length/len(period)+1)[:length]
}

func ended() context.Context {
	over, cancel := context.WithCancel(context.Background())
	cancel()
	return over
}

// later runs function in a goroutine, and gives its error when asked.
func later(function func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- function() }()
	return func() error { return <-result }
}

func newWorker(t *testing.T, transport string) *plait.Worker {
	w := must(plait.NewWorker(plait.Settings{"transports": transport + ",tcp"}))
	t.Cleanup(w.Abort)
	return w
}

// A pair is the two ends of a connection, on a worker each.
type pair struct {
	a, b      *plait.Endpoint
	transport string
}

func connect(client, server *plait.Worker) (a, b *plait.Endpoint) {
	listener := must(server.Listen("127.0.0.1:0"))
	defer listener.Close()
	accepting := later(func() (err error) { b, err = listener.Accept(ctx); return err })
	a = must(client.Connect(ctx, listener.Addr().String()))
	ok(accepting())
	return a, b
}

func newPair(t *testing.T, transport string) pair {
	a, b := connect(newWorker(t, transport), newWorker(t, transport))
	equal(t, must(a.Path()).Transport, transport)
	return pair{a, b, transport}
}

func onEach(t *testing.T, test func(*testing.T, pair)) {
	for _, transport := range []string{"shm", "tcp"} {
		t.Run(transport, func(t *testing.T) { test(t, newPair(t, transport)) })
	}
}
