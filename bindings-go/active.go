package plait

import (
	"context"

	"plait.dev/plait/internal/capi"
)

const (
	// MaxHeader is the length of the longest header of an active message.
	MaxHeader = capi.MaxHeader
	// ReservedIDs is the first of the ids of active messages that plait keeps for itself.
	ReservedIDs = capi.ReservedIDs
)

// A Delivery is how the payload of an active message travels.
type Delivery uint32

// The deliveries.
const (
	// Auto lets the size decide.
	Auto Delivery = 0
	// Eager sends the payload with the message, whatever its size up to 64 MiB.
	Eager Delivery = capi.Eager
	// Rendezvous keeps the payload at the sender until it is received, fetched or declined.
	Rendezvous Delivery = capi.Rendezvous
)

// An Active is an active message: one that needs no matching receive.
type Active struct {
	_ struct{}

	// ID is for the receiver to interpret, and below ReservedIDs.
	ID uint32
	// Header has up to MaxHeader bytes. A send copies it at once.
	Header  []byte
	Payload []byte
	// Delivery is for sending.
	Delivery Delivery
	// Sender is the endpoint that a received message came by.
	Sender *Endpoint
}

func (c *call) activeMessage(message *Active) *call {
	c.Word, c.Header, c.Data, c.Flags = uint64(message.ID), message.Header, message.Payload, uint32(message.Delivery)
	if message.Delivery > Rendezvous {
		c.err = newError(ErrInvalidInput, "there is no delivery %d", message.Delivery)
	}
	return c
}

// SendActive sends an active message.
func (e *Endpoint) SendActive(ctx context.Context, message Active) error {
	return e.call(capi.AmSend).activeMessage(&message).run(ctx).err
}

// StartSendActive is SendActive without the wait.
func (e *Endpoint) StartSendActive(message Active) Pending[struct{}] {
	return start(e.call(capi.AmSend).activeMessage(&message), result.nothing)
}

func (r result) active() Active {
	if r.err != nil {
		return Active{}
	}
	defer capi.FreeMessage(r.Handle)
	return Active{ID: uint32(r.Value), Header: r.Frame(0), Payload: r.Frame(1), Sender: r.sender()}
}

// RecvActive receives the next active message, whatever its id. It copies the payload once more, which
// ClaimActive and a [Mux] do not.
func (r *receiver) RecvActive(ctx context.Context) (Active, error) {
	done := r.call(capi.AmRecv).run(ctx)
	return done.active(), done.err
}

// StartRecvActive is RecvActive without the wait.
func (r *receiver) StartRecvActive() Pending[Active] {
	return start(r.call(capi.AmRecv), result.active)
}
