package plait_test

import (
	"net"
	"testing"

	"golang.org/x/net/nettest"
	"plait.dev/plait"
)

func TestConnConformance(t *testing.T) {
	onEach(t, func(t *testing.T, transport string) {
		nettest.TestConn(t, func() (near, far net.Conn, stop func(), err error) {
			listener := must(plait.Listen("tcp", "127.0.0.1:0"))
			defer listener.Close()
			near = must(plait.Dial("tcp", listener.Addr().String()))
			far = must(listener.Accept())
			equal(t, transportOf(near), transport)
			return near, far, func() { near.Close(); far.Close() }, nil
		})
	})
}
