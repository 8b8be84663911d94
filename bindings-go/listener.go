package plait

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"runtime"

	"plait.dev/plait/internal/capi"
)

// A Listener is a socket on which a worker takes clients.
type Listener struct {
	worker *Worker
	handle handle
	addr   netip.AddrPort
}

// ListenOptions are the choices of [Worker.ListenWith].
type ListenOptions struct {
	_ struct{}

	// Backlog is how many clients may wait to be taken. Further ones fail as [ErrLimit]. Zero means 4096.
	Backlog int
}

func errListenerClosed() error { return closedHere("listener") }

// Listen takes clients at "host:port". An empty host means every interface, and port 0 a free one.
func (w *Worker) Listen(address string) (*Listener, error) {
	return w.listen("tcp", address, 0)
}

// ListenWith is Listen with options.
func (w *Worker) ListenWith(address string, options ListenOptions) (*Listener, error) {
	if options.Backlog < 0 {
		return nil, newError(ErrInvalidInput, "a backlog of %d has no room for a client", options.Backlog)
	}
	return w.listen("tcp", address, uint32(min(options.Backlog, math.MaxUint32)))
}

func (w *Worker) listen(network, address string, backlog uint32) (*Listener, error) {
	places, err := resolve(context.Background(), network, address, wildcards)
	var raw capi.Handle
	for _, place := range places {
		err = w.use(func(worker capi.Handle) (why *capi.Failure) {
			raw, why = capi.Listen(worker, place, backlog)
			return why
		})
		// Any other failure may mean that the machine lacks this family of addresses.
		if err == nil || errors.Is(err, ErrAddressInUse) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	l := &Listener{worker: w, addr: parseAddr(capi.ListenerAddress(raw))}
	l.handle.open(raw, w.gate.around(capi.FreeListener), errListenerClosed)
	w.mutex.Lock()
	isOver := w.listeners == nil
	if !isOver {
		w.listeners[l] = struct{}{}
	}
	w.mutex.Unlock()
	if isOver {
		l.handle.close()
		return nil, errWorkerClosed()
	}
	return l, nil
}

// Addr gives the address that the listener is bound to, with the port that the system chose.
func (l *Listener) Addr() netip.AddrPort {
	return l.addr
}

func (l *Listener) call(verb capi.Verb) *call {
	c := new(call)
	c.Verb, c.worker, c.listener, c.on = verb, l.worker, l, &l.handle
	return c
}

// Accept accepts the next client.
func (l *Listener) Accept(ctx context.Context) (*Endpoint, error) {
	r := l.call(capi.Accept).run(ctx)
	return r.adopted(), r.err
}

// Close frees the address, and drops the clients that have not been taken. Endpoints live on.
func (l *Listener) Close() error {
	l.worker.gate.call(&l.handle, capi.CloseListener)
	if !l.handle.close() {
		return errListenerClosed()
	}
	l.worker.mutex.Lock()
	defer l.worker.mutex.Unlock()
	delete(l.worker.listeners, l)
	return nil
}

// A Client waits to be accepted or rejected.
type Client struct {
	// ID is the one in its [ConnectOptions].
	ID uint64
	// Path has its address, and the transport that it would use.
	Path Path

	worker *Worker
	handle handle
}

// Next takes the next client undecided.
func (l *Listener) Next(ctx context.Context) (*Client, error) {
	r := l.call(capi.NextClient).run(ctx)
	if r.err != nil {
		return nil, r.err
	}
	path, _ := capi.ClientPath(r.Handle)
	c := &Client{ID: r.Value, Path: pathOf(path), worker: l.worker}
	c.handle.open(r.Handle, l.worker.gate.around(capi.FreeClient), func() error {
		return newError(ErrInvalidInput, "the client was accepted or rejected before")
	})
	runtime.SetFinalizer(c, func(c *Client) { c.handle.close() })
	return c, nil
}

// Accept lets the client in, on its listener's worker.
func (c *Client) Accept() (*Endpoint, error) {
	return c.AcceptOn(c.worker)
}

// AcceptOn lets the client in on any worker, so that one listener can feed several.
func (c *Client) AcceptOn(w *Worker) (*Endpoint, error) {
	if err := c.handle.acquire(); err != nil {
		return nil, err
	}
	defer c.handle.release()
	if err := w.handle.acquire(); err != nil {
		return nil, err
	}
	defer w.handle.release()
	defer c.handle.close()
	var connection capi.Handle
	err := w.use(func(worker capi.Handle) (why *capi.Failure) {
		connection, why = capi.AcceptClient(c.handle.raw, worker)
		return why
	})
	if err != nil {
		return nil, err
	}
	return w.adopt(connection), nil
}

// Reject turns the client away. Its Connect fails as [ErrRejected].
func (c *Client) Reject() error {
	defer c.handle.close()
	return c.worker.gate.use(&c.handle, capi.RejectClient)
}
