package plait

import (
	"bytes"
	"math"
	"sync"
	"sync/atomic"
	"unsafe"

	"plait.dev/plait/internal/capi"
)

// Rights are what peers may do to a region.
type Rights uint32

// The rights, which combine with |.
const (
	MayRead   Rights = capi.MayRead
	MayWrite  Rights = capi.MayWrite
	MayAtomic Rights = capi.MayAtomic
	AllRights        = MayRead | MayWrite | MayAtomic
)

// A Region is memory that peers with its Key may reach, through its worker or any sibling of that, at any
// time until Close. It is never garbage collected.
type Region struct {
	handle handle
	// context is nil if the memory is kept here, by a pin or another region, and not by the library or the
	// program. Operations must then keep this region, and cannot just name it.
	context *handle
	made    capi.Memory
	data    []byte
	loan    capi.Loan
}

// registered keeps the regions that pin memory, since Go panics if it collects a pin.
var registered sync.Map

func errRegionClosed() error { return closedHere("region") }

// Allocate makes a region of new, zeroed host memory. Local peers map it, so that their operations are plain
// loads and stores.
func (w *Worker) Allocate(length int, rights Rights) (*Region, error) {
	return w.AllocateIn(MemoryHost, 0, length, rights)
}

// AllocateIn is Allocate in memory of a type, on the GPU with this number. Any type but host starts the CUDA
// driver, and is served as a registered region is. GPU memory never gets MayAtomic.
func (w *Worker) AllocateIn(memoryType MemoryType, gpu, length int, rights Rights) (*Region, error) {
	switch {
	case length < 0:
		return nil, newError(ErrInvalidInput, "a region cannot have %d bytes", length)
	case gpu < 0 || gpu > math.MaxInt32:
		return nil, newError(ErrInvalidInput, "there is no GPU %d", gpu)
	case memoryType == MemoryAuto:
		return nil, newError(ErrInvalidInput, "an allocation needs a type, such as MemoryCUDA")
	}
	r := &Region{context: w.context}
	err := w.useContext(func(context capi.Handle) (why *capi.Failure) {
		r.made, why = capi.Allocate(context, uint32(memoryType), uint32(gpu), length, uint32(rights))
		return why
	})
	if err != nil {
		return nil, err
	}
	r.data = r.made.Data
	r.handle.open(r.made.Handle, func(raw capi.Handle) {
		allocations.remove(r)
		capi.FreeRegion(raw)
	}, errRegionClosed)
	allocations.add(r)
	return r, nil
}

// Register makes a region of data, which may be Go's memory or a mapping. The mapping may be read-only if
// peers may only get.
func (w *Worker) Register(data []byte, rights Rights) (*Region, error) {
	within, err := allocations.acquire(data)
	if err != nil {
		return nil, err
	}
	r := new(Region)
	return w.register(r, within, func(context capi.Handle) (why *capi.Failure) {
		r.made, why = capi.Register(context, data, uint32(rights), &r.loan)
		r.data = data
		return why
	})
}

// RegisterMemory is Register for memory, which must last until Close, and until every operation on it is over.
// It waits for the work of a stream that the memory follows.
// GPU memory never gets MayAtomic.
func (w *Worker) RegisterMemory(memory Memory, rights Rights) (*Region, error) {
	foreign, err := memory.foreign()
	if err == nil && memory.region != nil {
		err = memory.region.handle.acquire()
	}
	if err != nil {
		return nil, err
	}
	r := new(Region)
	if memory.region == nil {
		r.context = w.context
	}
	return w.register(r, memory.region, func(context capi.Handle) (why *capi.Failure) {
		r.made, why = capi.RegisterForeign(context, foreign, uint32(rights))
		r.data = r.made.Data
		return why
	})
}

// register opens r once function has made it. It takes over the use of within, which may be nil.
func (w *Worker) register(r, within *Region, function func(context capi.Handle) *capi.Failure) (*Region, error) {
	giveBack := func() {
		r.loan.End()
		if within != nil {
			within.handle.release()
		}
	}
	if err := w.useContext(function); err != nil {
		giveBack()
		return nil, err
	}
	r.handle.open(r.made.Handle, func(raw capi.Handle) {
		capi.FreeRegion(raw)
		giveBack()
		registered.Delete(r)
	}, errRegionClosed)
	registered.Store(r, nil)
	return r, nil
}

// Key gives the bytes to send to peers, for their [UnpackKey].
func (r *Region) Key() []byte {
	return bytes.Clone(r.made.Key)
}

// Bytes gives the region's memory, or nil if that is a GPU's or after Close. It can be the slice of any operation.
//
// As with a mapped file, touching an allocation's memory after Close crashes the program.
func (r *Region) Bytes() []byte {
	if r.handle.state.Load()&isOpen == 0 {
		return nil
	}
	return r.data
}

// Memory gives the region's address, length and type. Operations on it, or on a part of it, keep memory that
// the region allocated or a slice gave it, as those on Bytes do, and fail as [ErrClosed] after Close.
func (r *Region) Memory() Memory {
	return Memory{Address: r.made.Address, Len: r.made.Length, Type: MemoryType(r.made.Type), region: r}
}

// Uint64 gives the aligned word at offset. What is done through it is atomic together with peers' atomics.
// It lasts as long as Bytes does.
func (r *Region) Uint64(offset int) (*atomic.Uint64, error) {
	word, err := r.word(offset, 8)
	return (*atomic.Uint64)(word), err
}

// Uint32 is Uint64 for a word of 4 bytes.
func (r *Region) Uint32(offset int) (*atomic.Uint32, error) {
	word, err := r.word(offset, 4)
	return (*atomic.Uint32)(word), err
}

func (r *Region) word(offset, width int) (unsafe.Pointer, error) {
	if r.handle.state.Load()&isOpen == 0 {
		return nil, r.handle.refusal()
	}
	if len(r.data) < r.made.Length {
		return nil, newError(ErrUnsupported, "a region in GPU memory has no atomic words")
	}
	if offset < 0 || offset > len(r.data)-width || address(r.data[offset:])%uintptr(width) != 0 {
		const format = "a region of %d bytes has no aligned word of %d bytes at offset %d"
		return nil, newError(ErrInvalidInput, format, len(r.data), width, offset)
	}
	return unsafe.Pointer(&r.data[offset]), nil
}

// Close ends the region, and peers' operations on it then fail as [ErrAccessDenied]. On return no peer
// changes memory that was registered. Pending operations on its Memory, or on an allocation's Bytes, go on.
// Peers keep their access for as long as those are frames, a registered region, or in use by a worker that is
// no sibling, and while operations use the Memory of a registered slice or of a part of another region.
func (r *Region) Close() error {
	if !r.handle.close() {
		return r.handle.refusal()
	}
	return nil
}
