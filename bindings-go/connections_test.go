package plait_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"plait.dev/plait"
)

func TestSettings(t *testing.T) {
	equal(t, strings.Count(plait.Version(), "."), 2)
	path := filepath.Join(t.TempDir(), "plait.toml")
	ok(os.WriteFile(path, []byte("max_rails = 3\n"), 0o600))
	settings := must(plait.LoadSettings(path))
	equal(t, len(settings), 1)
	t.Setenv("PLAIT_MAX_RAILS", "1")
	t.Setenv("PLAIT_MAX_HANDSHAKES", "77")
	w := must(plait.NewWorker(settings))
	defer w.Abort()
	inForce := must(w.Settings())
	equal(t, inForce["max_rails"], "3")
	equal(t, inForce["max_handshakes"], "77")
	must(plait.NewWorker(inForce)).Abort()

	failsWith(t, second(plait.NewWorker(plait.Settings{"colour": "red"})), plait.ErrInvalidInput, "colour")
	failsWith(t, second(plait.NewWorker(plait.Settings{"max_rails": "1\x009"})), plait.ErrInvalidInput, "zero byte")
	if _, err := plait.LoadSettings(path + "~"); err == nil || !strings.Contains(err.Error(), path) {
		t.Fatal(err)
	}
}

func TestClientsAreSeenBeforeTheyAreLetIn(t *testing.T) {
	server, client := newWorker(t, "shm"), newWorker(t, "shm")
	sibling := must(server.Sibling())
	defer sibling.Abort()
	listener := must(server.Listen("localhost:0"))
	var e *plait.Endpoint
	dial := func() (err error) {
		e, err = client.ConnectWith(ctx, listener.Addr().String(), plait.ConnectOptions{ClientID: 42, LocalAddr: "127.0.0.2:0"})
		return err
	}

	dialing := later(dial)
	first := must(listener.Next(ctx))
	equal(t, first.ID, 42)
	equal(t, first.Path.PeerAddr.Addr().String(), "127.0.0.2")
	ok(first.Reject())
	fails(t, dialing(), plait.ErrRejected)
	failsWith(t, second(first.Accept()), plait.ErrInvalidInput, "before")

	for _, w := range []*plait.Worker{server, sibling} {
		dialing = later(dial)
		accepted := must(must(listener.Next(ctx)).AcceptOn(w))
		ok(dialing())
		equal(t, accepted.Worker(), w)
		equal(t, must(accepted.Path()).PeerAddr, must(e.Path()).LocalAddr)
		ok(e.Send(ctx, 1, nil))
		equal(t, must(w.Recv(ctx, plait.Tag(1), nil)).Sender, accepted)
	}
}

func TestPathTellsWhatWasPassedOver(t *testing.T) {
	path := must(newPair(t, "tcp").a.Path())
	equal(t, path.PassedOver["shm"] != "", true)
	equal(t, len(path.Devices), 0)
}

func TestClientsPastTheBacklogAreRefused(t *testing.T) {
	server, client := newWorker(t, "shm"), newWorker(t, "shm")
	listener := must(server.ListenWith("127.0.0.1:0", plait.ListenOptions{Backlog: 1}))
	// Nobody is taken, so only a refusal can end one of these.
	outcomes := make(chan error, 8)
	for i := 0; i < cap(outcomes); i++ {
		go func() { outcomes <- second(client.Connect(ctx, listener.Addr().String())) }()
	}
	fails(t, <-outcomes, plait.ErrLimit)
}

func TestBadAddresses(t *testing.T) {
	w := newWorker(t, "shm")
	listener := must(w.ListenWith("127.0.0.1:0", plait.ListenOptions{}))
	address := listener.Addr().String()
	fails(t, second(w.Listen(address)), plait.ErrAddressInUse, syscall.EADDRINUSE)
	ok(listener.Close())
	fails(t, listener.Close(), net.ErrClosed)
	fails(t, second(w.Connect(ctx, address)), plait.ErrUnreachable, syscall.ECONNREFUSED)
	for _, bad := range []string{"127.0.0.1", "127.0.0.1:70000", "127.0.0.1:-1", "::1:80"} {
		fails(t, second(w.Listen(bad)), plait.ErrInvalidInput)
		fails(t, second(w.Connect(ctx, bad)), plait.ErrInvalidInput)
	}
	fails(t, second(w.ListenWith("127.0.0.1:0", plait.ListenOptions{Backlog: -1})), plait.ErrInvalidInput)
	fails(t, second(w.ConnectWith(ctx, address, plait.ConnectOptions{LocalAddr: "here"})), plait.ErrInvalidInput)
	fails(t, second(w.ConnectWorker(nil)), plait.ErrInvalidInput)
	fails(t, second(w.ConnectWorker([]byte("no address"))), plait.ErrInvalidInput)
}

func TestWorkerAddresses(t *testing.T) {
	a, b := newWorker(t, "shm"), newWorker(t, "shm")
	toB := must(a.ConnectWorker(must(b.Address())))
	ok(toB.Send(ctx, 1, nil))
	toA := must(b.Recv(ctx, plait.Tag(1), nil)).Sender
	equal(t, must(b.Joined(ctx)), toA)
	equal(t, must(b.ConnectWorker(must(a.Address()))), toA)
	ok(toA.Send(ctx, 2, nil))
	equal(t, must(a.Recv(ctx, plait.Tag(2), nil)).Sender, toB)

	self := must(a.ConnectWorker(must(a.Address())))
	ok(self.Send(ctx, 3, nil))
	must(self.StartFlush().Wait(ctx))
	equal(t, must(self.Path()).Transport, "self")
	must(a.Recv(ctx, plait.Tag(3), nil))
}

func TestCloseDeliversAllAndThenTheEnd(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		waiting := p.a.StartRecvFrames()
		for tag := uint64(0); tag < 1000; tag++ {
			p.a.StartSend(tag, pattern(100))
		}
		ok(p.a.Close(ctx))
		ok(p.a.Close(ended()))
		fails(t, second(waiting.Wait(ctx)), plait.ErrClosed, net.ErrClosed)
		fails(t, p.a.Send(ctx, 0, nil), plait.ErrClosed, net.ErrClosed)
		fails(t, second(p.a.Recv(ctx, plait.AnyTag(), nil)), plait.ErrClosed, net.ErrClosed)
		fails(t, second(p.a.Path()), plait.ErrClosed)
		p.a.Worker().Abort()

		buffer := make([]byte, 100)
		for tag := uint64(0); tag < 999; tag++ {
			equal(t, must(p.b.Recv(ctx, plait.AnyTag(), buffer)).Tag, tag)
		}
		err := second(p.b.RecvFrames(ctx))
		fails(t, err, plait.ErrClosed)
		equal(t, errors.Is(err, net.ErrClosed), false)
		ok(p.b.Close(ctx))
		// A tagged message outlives its endpoint.
		sender := must(p.b.Worker().Recv(ctx, plait.AnyTag(), buffer)).Sender
		fails(t, sender.Send(ctx, 0, nil), plait.ErrClosed)
	})
}

func TestForcedEnds(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *plait.Endpoint){
		"Abort": func(_ *testing.T, e *plait.Endpoint) { e.Abort() },
		"Close with a deadline": func(t *testing.T, e *plait.Endpoint) {
			fails(t, e.Close(soon(t)), plait.ErrTimedOut)
		},
		"Close with an ended context": func(t *testing.T, e *plait.Endpoint) {
			fails(t, e.Close(ended()), plait.ErrCanceled)
		},
		"Abort during Close": func(t *testing.T, e *plait.Endpoint) {
			closing := later(func() error { return e.Close(ctx) })
			fails(t, e.Ended(ctx), plait.ErrClosed)
			e.Abort()
			fails(t, closing(), plait.ErrCanceled)
		},
		"the worker's Close with a deadline": func(t *testing.T, e *plait.Endpoint) {
			fails(t, e.Worker().Close(soon(t)), plait.ErrTimedOut)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, p pair) {
				send, receive := p.a.StartSend(0, pattern(large)), p.b.StartRecvFrames()
				end(t, p.a)
				if second(send.Wait(ctx)) == nil {
					t.Fatal("a send that nobody received has succeeded")
				}
				fails(t, second(receive.Wait(ctx)), plait.ErrPeerLost, syscall.ECONNRESET)
				fails(t, p.b.Ended(ctx), plait.ErrPeerLost)
			})
		})
	}
}

func TestAWorkersCloseEndsAllThatItHas(t *testing.T) {
	peer := newWorker(t, "shm")
	w := newWorker(t, "shm")
	_, far := connect(w, peer)
	unasked := must(peer.ConnectWorker(must(w.Address())))
	// A get shows that the worker knows this peer, though the program does not.
	region := must(w.Register(make([]byte, 1), plait.MayRead))
	defer region.Close()
	ok(unasked.Get(ctx, must(plait.UnpackKey(region.Key())), 0, make([]byte, 1)))
	listener := must(w.Listen("127.0.0.1:0"))
	accepting := later(func() error { return second(listener.Accept(ctx)) })
	receive := w.StartRecv(plait.Tag(9), nil)

	ok(w.Close(ctx))
	ok(w.Close(ctx))
	ok(far.Ended(ctx))
	ok(unasked.Ended(ctx))
	for _, err := range []error{
		accepting(),
		second(receive.Wait(ctx)),
		second(w.Recv(ctx, plait.Tag(1), nil)),
		second(w.Listen("127.0.0.1:0")),
		second(w.Connect(ctx, listener.Addr().String())),
		second(w.Address()),
		second(w.Sibling()),
		second(w.Settings()),
		second(w.Allocate(1, plait.MayRead)),
		w.Fence(),
	} {
		fails(t, err, plait.ErrClosed, net.ErrClosed)
	}
}

func TestNothingIsLeftAfterClose(t *testing.T) {
	before := descriptors()
	onEach(t, func(t *testing.T, p pair) {
		must(p.a.Worker().Listen("127.0.0.1:0"))
		p.a.StartRead(make([]byte, 1))
		ok(p.a.Worker().Close(ctx))
		ok(p.b.Worker().Close(ctx))
	})
	equal(t, leftovers(before), "")
}

func TestBadMessages(t *testing.T) {
	p := newPair(t, "shm")
	fails(t, p.a.SendActive(ctx, plait.Active{ID: plait.ReservedIDs}), plait.ErrInvalidInput, os.ErrInvalid)
	fails(t, p.a.SendActive(ctx, plait.Active{Delivery: 3}), plait.ErrInvalidInput)
	err := p.a.SendActive(ctx, plait.Active{Header: make([]byte, plait.MaxHeader+1)})
	var failure *plait.Error
	equal(t, errors.As(err, &failure) && failure.Kind == plait.ErrLimit, true)
	equal(t, failure.Kind.Error(), "limit")
	ok(p.a.SendActive(ctx, plait.Active{}))
}
