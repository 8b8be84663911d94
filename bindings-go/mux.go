package plait

import (
	"context"
	"sync"

	"plait.dev/plait/internal/capi"
)

// A Mux hands active messages to a handler for each id. The zero value has no handlers. They may be set at
// any time, from any goroutine and from a handler.
//
// A message is declined when its handler returns, unless that has begun to fetch it or has called
// [Claim.Keep]. So is one that has no handler.
type Mux struct {
	mutex    sync.RWMutex
	handlers map[uint32]func(*Claim)
	other    func(*Claim)
}

// A Source is a [*Worker], which stands for all its peers, or an [*Endpoint].
type Source interface {
	claim(ctx context.Context, verb capi.Verb, filter Filter) (*Claim, error)
}

// Handle sets the handler of an id, or removes it if handler is nil.
func (m *Mux) Handle(id uint32, handler func(*Claim)) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if handler == nil {
		delete(m.handlers, id)
		return
	}
	if m.handlers == nil {
		m.handlers = map[uint32]func(*Claim){}
	}
	m.handlers[id] = handler
}

// HandleOthers sets the handler of the ids that have none of their own, or removes it if handler is nil.
func (m *Mux) HandleOthers(handler func(*Claim)) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.other = handler
}

// Serve runs the handlers of source's messages in this goroutine, one after the other and in the order
// sent. It returns the error that ends it: that of ctx, or of the source's end.
func (m *Mux) Serve(ctx context.Context, source Source) error {
	for {
		claim, err := source.claim(ctx, capi.AmClaim, Filter{})
		if err != nil {
			return err
		}
		m.dispatch(claim)
	}
}

func (m *Mux) dispatch(claim *Claim) {
	defer func() {
		if !claim.isKept.Load() {
			claim.Decline()
		}
	}()
	m.mutex.RLock()
	handler, found := m.handlers[claim.id]
	if !found {
		handler = m.other
	}
	m.mutex.RUnlock()
	if handler != nil {
		handler(claim)
	}
}
