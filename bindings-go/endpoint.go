package plait

import (
	"context"
	"sync"
	"sync/atomic"

	"plait.dev/plait/internal/capi"
)

// An Endpoint is a worker's connection to a peer. Each kind of message on it has its own order.
// Its receives fail as [ErrClosed] once the peer has closed and all that it sent has been taken.
//
// Close or abort every endpoint, also one that has failed: its worker keeps it until then.
type Endpoint struct {
	receiver
	handle handle
	id     uint64

	isClosing atomic.Bool
	closeOnce sync.Once
	closing   Pending[struct{}]
}

func errEndpointClosed() error { return closedHere("endpoint") }

// closedEndpoint stands for one that is gone.
func (w *Worker) closedEndpoint(id uint64) *Endpoint {
	e := &Endpoint{id: id}
	e.worker, e.from, e.handle.refusal = w, e, errEndpointClosed
	return e
}

// adopt gives the endpoint of a connection, whose handle it takes. There is one for each connection.
func (w *Worker) adopt(connection capi.Handle) *Endpoint {
	fresh := w.closedEndpoint(capi.ConnectionID(connection))
	fresh.handle.open(connection, w.gate.around(capi.FreeConnection), errEndpointClosed)
	w.mutex.Lock()
	known, isOver := w.endpoints[fresh.id], w.endpoints == nil
	if known == nil && !isOver {
		w.endpoints[fresh.id] = fresh
	}
	w.mutex.Unlock()
	if known != nil || isOver {
		fresh.handle.close()
	}
	if known != nil {
		return known
	}
	return fresh
}

func (r result) adopted() *Endpoint {
	if r.err != nil {
		return nil
	}
	return r.worker.adopt(r.Handle)
}

// sender gives the endpoint that a message came by.
func (r *result) sender() *Endpoint {
	w := r.worker
	if r.endpoint != nil {
		return r.endpoint
	}
	w.mutex.RLock()
	known := w.endpoints[r.Sender]
	w.mutex.RUnlock()
	if known != nil {
		return known
	}
	var connection capi.Handle
	err := w.use(func(worker capi.Handle) (why *capi.Failure) {
		connection, why = capi.ConnectionFromID(worker, r.Sender)
		return why
	})
	if err != nil {
		return w.closedEndpoint(r.Sender)
	}
	return w.adopt(connection)
}

func (e *Endpoint) call(verb capi.Verb) *call {
	c := new(call)
	c.Verb, c.worker, c.endpoint, c.on = verb, e.worker, e, &e.handle
	return c
}

// Worker gives the one that the endpoint belongs to.
func (e *Endpoint) Worker() *Worker {
	return e.worker
}

// Flush waits until the connection is made, its earlier one-sided operations are complete at the peer,
// and its earlier sends are on their way. It reports the first put or atomic that the peer refused.
func (e *Endpoint) Flush(ctx context.Context) error {
	return e.call(capi.Flush).run(ctx).err
}

// StartFlush is Flush without the wait.
func (e *Endpoint) StartFlush() Pending[struct{}] {
	return start(e.call(capi.Flush), result.nothing)
}

// Ended waits until no more can come from the peer. It gives nil if the peer has closed or shut down, and
// an error if the connection has failed or was closed on this side. What the peer had sent may still wait
// to be received.
func (e *Endpoint) Ended(ctx context.Context) error {
	return e.call(capi.Ended).run(ctx).err
}

// Shutdown sends no more messages of any kind, after the earlier ones. The peer may go on sending.
func (e *Endpoint) Shutdown(ctx context.Context) error {
	return e.call(capi.Shutdown).run(ctx).err
}

// Close closes the endpoint gracefully. Once it has succeeded the peer gets every message, even if this
// process exits. It waits for large sends to be received. If ctx ends first, it closes by force.
// Later calls give the same outcome. For an endpoint by worker address it ends only this side's sending:
// what the peer sends afterwards is dropped.
func (e *Endpoint) Close(ctx context.Context) error {
	_, err := e.startClose().Wait(ctx)
	return err
}

func (e *Endpoint) startClose() Pending[struct{}] {
	e.closeOnce.Do(func() {
		e.isClosing.Store(true)
		c := e.call(capi.Close)
		c.endpoint = nil // The close is not to be blamed for its own failure.
		e.closing = start(c, func(result) struct{} {
			e.forget()
			return struct{}{}
		})
	})
	return e.closing
}

// Abort closes the endpoint by force, even while it is being closed. Its operations fail as [ErrCanceled],
// and the peer's as [ErrPeerLost].
func (e *Endpoint) Abort() {
	e.isClosing.Store(true)
	e.worker.gate.call(&e.handle, capi.Abort)
	e.forget()
}

func (e *Endpoint) forget() {
	if e.handle.close() {
		e.worker.mutex.Lock()
		defer e.worker.mutex.Unlock()
		delete(e.worker.endpoints, e.id)
	}
}
