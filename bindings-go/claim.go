package plait

import (
	"context"
	"runtime"
	"sync/atomic"

	"plait.dev/plait/internal/capi"
)

// A Claim is a message that is set aside, so that its payload can go straight into a slice of the right
// size. Fetch or decline it: until then its sender may be waiting.
type Claim struct {
	// Envelope has the payload's length, the sender, and the tag of a tagged message.
	Envelope
	// Header is that of an active message.
	Header []byte

	id     uint32
	worker *Worker
	handle handle
	isKept atomic.Bool
}

func errClaimSpent() error {
	return newError(ErrInvalidInput, "the message was fetched or declined before")
}

func (r *receiver) claim(ctx context.Context, verb capi.Verb, filter Filter) (*Claim, error) {
	done := r.call(verb).matching(filter, nil).run(ctx)
	if done.err != nil {
		return nil, done.err
	}
	claim := &Claim{Envelope: done.envelope(), Header: done.Frame(0), worker: r.worker}
	if verb == capi.AmClaim {
		claim.id, claim.Tag = uint32(done.Value), 0
	}
	claim.handle.open(done.Handle, r.worker.freeMessage, errClaimSpent)
	return claim, nil
}

// Claim waits for a tagged message that filter takes, and sets it aside. Any receive that waits goes first.
func (r *receiver) Claim(ctx context.Context, filter Filter) (*Claim, error) {
	claim, err := r.claim(ctx, capi.TagClaim, filter)
	if err == nil {
		claim.Keep()
	}
	return claim, err
}

// ClaimActive waits for the next active message, whatever its id, and sets it aside.
func (r *receiver) ClaimActive(ctx context.Context) (*Claim, error) {
	claim, err := r.claim(ctx, capi.AmClaim, Filter{})
	if err == nil {
		claim.Keep()
	}
	return claim, err
}

// ID gives the id of an active message, and zero for a tagged one.
func (c *Claim) ID() uint32 {
	return c.id
}

func (c *Claim) fetch(buffer []byte) *call {
	fetch := c.worker.call(capi.Fetch)
	fetch.Data, fetch.on, fetch.spends = buffer, &c.handle, true
	return fetch
}

// Fetch receives the payload, and gives how many bytes it stored. A longer one fills the buffer and gives
// [ErrTruncated]. One that its sender has withdrawn gives [ErrCanceled]. If ctx has ended beforehand, the
// claim stays as it is.
func (c *Claim) Fetch(ctx context.Context, buffer []byte) (int, error) {
	done := c.fetch(buffer).run(ctx)
	return done.Length, done.err
}

// StartFetch is Fetch without the wait.
func (c *Claim) StartFetch(buffer []byte) Pending[int] {
	return start(c.fetch(buffer), result.length)
}

// Decline drops the message, unless it has been fetched. A send that waits for it fails as [ErrRejected].
func (c *Claim) Decline() {
	c.handle.close()
}

// Keep lets the claim outlive the [Mux] handler that got it. Other claims need not be kept.
func (c *Claim) Keep() {
	if !c.isKept.Swap(true) {
		runtime.SetFinalizer(c, (*Claim).Decline)
	}
}
