package plait

import (
	"context"
	"errors"

	"plait.dev/plait/internal/capi"
)

// ConnectOptions are the choices of [Worker.ConnectWith].
type ConnectOptions struct {
	_ struct{}

	// ClientID is a number that the listener sees before it accepts.
	ClientID uint64
	// LocalAddr is the "ip:port" to connect from, or empty. The port may be 0.
	LocalAddr string
}

// Connect connects to the listener at "host:port", and returns when that has accepted.
func (w *Worker) Connect(ctx context.Context, address string) (*Endpoint, error) {
	return w.connect(ctx, "tcp", address, ConnectOptions{})
}

// ConnectWith is Connect with options.
func (w *Worker) ConnectWith(ctx context.Context, address string, options ConnectOptions) (*Endpoint, error) {
	return w.connect(ctx, "tcp", address, options)
}

// connect tries the host's addresses in turn, until one has a listener.
func (w *Worker) connect(ctx context.Context, network, address string, options ConnectOptions) (*Endpoint, error) {
	targets, err := resolve(ctx, network, address, loopbacks)
	if err != nil {
		return nil, err
	}
	var first error
	for _, target := range targets {
		c := w.call(capi.Connect)
		c.Word, c.Header = options.ClientID, append([]byte(target), 0)
		if options.LocalAddr != "" {
			var why *capi.Failure
			c.Data, why = capi.Text(options.LocalAddr)
			c.err = errorOf(why)
		}
		r := c.run(ctx)
		if r.err == nil || ctx.Err() != nil || errors.Is(r.err, ErrRejected) || errors.Is(r.err, ErrAccessDenied) {
			return r.adopted(), r.err
		}
		if first == nil {
			first = r.err
		}
	}
	return nil, first
}

// Address gives the worker's address, for a peer's ConnectWorker. Whoever has it can connect, unless a
// secret or a certificate is required.
func (w *Worker) Address() ([]byte, error) {
	var address []byte
	err := w.use(func(worker capi.Handle) (why *capi.Failure) {
		address, why = capi.WorkerAddress(worker)
		return why
	})
	return address, err
}

// ConnectWorker makes an endpoint to the worker with this Address, which may be this one. It connects when
// it is first used. Our nth endpoint to a peer and its nth to us are the two ends of one connection.
func (w *Worker) ConnectWorker(address []byte) (*Endpoint, error) {
	var connection capi.Handle
	err := w.use(func(worker capi.Handle) (why *capi.Failure) {
		connection, why = capi.ConnectWorker(worker, address)
		return why
	})
	if err != nil {
		return nil, err
	}
	return w.adopt(connection), nil
}

// Joined waits for the next peer that connects to the worker's Address unasked.
func (w *Worker) Joined(ctx context.Context) (*Endpoint, error) {
	r := w.call(capi.NextJoined).run(ctx)
	return r.adopted(), r.err
}
