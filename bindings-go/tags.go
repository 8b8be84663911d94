package plait

import (
	"context"

	"plait.dev/plait/internal/capi"
)

// A receiver has the receives that workers and endpoints share. A worker's take from any peer.
type receiver struct {
	worker *Worker
	from   *Endpoint
}

func (r *receiver) call(verb capi.Verb) *call {
	c := r.worker.call(verb)
	if r.from != nil {
		c.endpoint, c.with = r.from, &r.from.handle
	}
	return c
}

func (c *call) matching(filter Filter, buffer []byte) *call {
	c.Word, c.Mask, c.Data = filter.tag, ^filter.ignored, buffer
	return c
}

// A Filter chooses tagged messages. The zero value is Tag(0).
type Filter struct{ tag, ignored uint64 }

// Tag takes the messages with this tag alone.
func Tag(tag uint64) Filter {
	return Filter{tag: tag}
}

// Masked takes those whose tag equals this one in the bits of mask.
func Masked(tag, mask uint64) Filter {
	return Filter{tag, ^mask}
}

// AnyTag takes all.
func AnyTag() Filter {
	return Masked(0, 0)
}

// An Envelope describes a tagged message.
type Envelope struct {
	_ struct{}

	Tag uint64
	// Len is the length of the whole message, even if the buffer was shorter.
	Len int
	// Sender is the endpoint that it came by.
	Sender *Endpoint
}

func (r *result) envelope() Envelope {
	if r.Sender == 0 || r.err != nil && r.Failure.Status != capi.Truncated {
		return Envelope{}
	}
	return Envelope{Tag: r.Value, Len: r.MessageLength, Sender: r.sender()}
}

// Send sends a tagged message. A small one mostly is over at once; a large one, when it has been received.
func (e *Endpoint) Send(ctx context.Context, tag uint64, data []byte) error {
	return e.call(capi.TagSend).bytes(tag, data).run(ctx).err
}

// SendSync sends a tagged message, and returns only after a receive has matched it.
func (e *Endpoint) SendSync(ctx context.Context, tag uint64, data []byte) error {
	return e.call(capi.TagSendSync).bytes(tag, data).run(ctx).err
}

// StartSend is Send without the wait.
func (e *Endpoint) StartSend(tag uint64, data []byte) Pending[struct{}] {
	return start(e.call(capi.TagSend).bytes(tag, data), result.nothing)
}

// StartSendSync is SendSync without the wait.
func (e *Endpoint) StartSendSync(tag uint64, data []byte) Pending[struct{}] {
	return start(e.call(capi.TagSendSync).bytes(tag, data), result.nothing)
}

// Recv receives the oldest tagged message that filter takes. One that is longer than the buffer fills it,
// and gives its envelope with [ErrTruncated].
func (r *receiver) Recv(ctx context.Context, filter Filter, buffer []byte) (Envelope, error) {
	done := r.call(capi.TagRecv).matching(filter, buffer).run(ctx)
	return done.envelope(), done.err
}

// StartRecv is Recv without the wait.
func (r *receiver) StartRecv(filter Filter, buffer []byte) Pending[Envelope] {
	return start(r.call(capi.TagRecv).matching(filter, buffer), func(done result) Envelope { return done.envelope() })
}

// RecvBytes is Recv for a message of any length. One past the setting max_allocation is dropped, and gives
// [ErrLimit]. Claim has no such limit, and spares the copy that this makes.
func (r *receiver) RecvBytes(ctx context.Context, filter Filter) ([]byte, Envelope, error) {
	done := r.call(capi.TagRecvMessage).matching(filter, nil).run(ctx)
	if done.err != nil {
		return nil, Envelope{}, done.err
	}
	defer capi.FreeMessage(done.Handle)
	return done.Frame(0), done.envelope(), nil
}

// Probe waits for a message that Recv would take, and leaves it there.
func (r *receiver) Probe(ctx context.Context, filter Filter) (Envelope, error) {
	done := r.call(capi.TagProbe).matching(filter, nil).run(ctx)
	return done.envelope(), done.err
}

// TryProbe is Probe without the wait. It tells whether there is such a message now.
func (r *receiver) TryProbe(filter Filter) (Envelope, bool, error) {
	c := r.call(capi.TagPeek).matching(filter, nil)
	c.begin(false)
	return c.envelope(), c.err == nil && c.Sender != 0, c.err
}
