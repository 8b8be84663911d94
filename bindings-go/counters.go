package plait

import (
	"slices"
	"sync"

	"plait.dev/plait/internal/capi"
)

// A CounterKind tells how a counter moves. Later versions may add kinds.
type CounterKind string

// The kinds of counters.
const (
	// CounterTotal only grows, until a reset makes it zero.
	CounterTotal CounterKind = "total"
	// CounterLevel says how much there is now. A reset leaves it.
	CounterLevel CounterKind = "level"
	// CounterPeak is the highest that a level has been. A reset lowers it to that level.
	CounterPeak CounterKind = "peak"
)

// A Counter is one of the things that are counted. It comes from [Counters], [CounterNamed] or [CounterAt].
type Counter struct {
	_ struct{}

	// Index is its number, from 0. Later versions keep it.
	Index int
	// Name is such as "tags_sent", Unit such as "bytes" or "messages", and Help a sentence.
	Name, Unit, Help string
	Kind             CounterKind
	// PerEndpoint tells that endpoints and transports have it. Every counter can be read for a worker.
	PerEndpoint bool
}

var allCounters = sync.OnceValue(func() (all []Counter) {
	kinds := map[uint32]CounterKind{
		capi.CounterTotal: CounterTotal, capi.CounterLevel: CounterLevel, capi.CounterPeak: CounterPeak,
	}
	for index, raw := range capi.Counters() {
		all = append(all, Counter{
			Index: index, Name: raw.Name, Unit: raw.Unit, Help: raw.Help, Kind: kinds[raw.Kind], PerEndpoint: raw.PerEndpoint,
		})
	}
	return all
})

// Counters lists every counter, in the order of their indexes.
func Counters() []Counter {
	return slices.Clone(allCounters())
}

// CounterNamed gives the counter with this name.
func CounterNamed(name string) (Counter, error) {
	for _, counter := range allCounters() {
		if counter.Name == name {
			return counter, nil
		}
	}
	return Counter{}, newError(ErrInvalidInput, "there is no counter %q; plait.Counters lists them", name)
}

// CounterAt gives the counter with this index.
func CounterAt(index int) (Counter, error) {
	all := allCounters()
	if index < 0 || index >= len(all) {
		return Counter{}, newError(ErrInvalidInput, "there is no counter %d, only %d from 0", index, len(all))
	}
	return all[index], nil
}

// check refuses a counter that the program made up, such as the zero value that comes with an error.
func (c Counter) check() error {
	if known, err := CounterAt(c.Index); err != nil || known.Name != c.Name {
		return newError(ErrInvalidInput, "%q is not counter %d: take one from CounterNamed or CounterAt", c.Name, c.Index)
	}
	return nil
}

// Counter reads a counter of the whole worker, with the endpoints that are gone, in constant time. Frames and
// calls count as active messages.
func (w *Worker) Counter(counter Counter) (uint64, error) {
	return w.count(counter, capi.WorkerCounter)
}

// TransportCounter reads the share of the worker's endpoints, past and present, on "self", "shm", "rc", "ud"
// or "tcp".
func (w *Worker) TransportCounter(transport string, counter Counter) (uint64, error) {
	return w.count(counter, func(worker capi.Handle, index int) (uint64, *capi.Failure) {
		return capi.TransportCounter(worker, transport, index)
	})
}

func (w *Worker) count(counter Counter, read func(capi.Handle, int) (uint64, *capi.Failure)) (value uint64, err error) {
	if err = counter.check(); err == nil {
		err = w.use(func(worker capi.Handle) (why *capi.Failure) {
			value, why = read(worker, counter.Index)
			return why
		})
	}
	return value, err
}

// Counter reads the endpoint's share of a counter, until it is closed.
func (e *Endpoint) Counter(counter Counter) (value uint64, err error) {
	if err = counter.check(); err == nil {
		err = e.worker.gate.use(&e.handle, func(connection capi.Handle) (why *capi.Failure) {
			value, why = capi.ConnectionCounter(connection, counter.Index)
			return why
		})
	}
	return value, err
}

// Counters reads every counter, one after another, and gives the values by name.
func (w *Worker) Counters() (map[string]uint64, error) {
	return readCounters(false, w.Counter)
}

// TransportCounters is Counters for a transport's share. It has those that are PerEndpoint.
func (w *Worker) TransportCounters(transport string) (map[string]uint64, error) {
	return readCounters(true, func(counter Counter) (uint64, error) { return w.TransportCounter(transport, counter) })
}

// Counters reads each counter that is PerEndpoint, one after another, and gives the values by name.
func (e *Endpoint) Counters() (map[string]uint64, error) {
	return readCounters(true, e.Counter)
}

func readCounters(isShare bool, read func(Counter) (uint64, error)) (map[string]uint64, error) {
	values := map[string]uint64{}
	for _, counter := range allCounters() {
		if counter.PerEndpoint || !isShare {
			value, err := read(counter)
			if err != nil {
				return nil, err
			}
			values[counter.Name] = value
		}
	}
	return values, nil
}

// ResetCounters zeroes every total of the worker, its transports and its endpoints, and lowers each peak to
// its level.
func (w *Worker) ResetCounters() error {
	return w.use(capi.ResetCounters)
}
