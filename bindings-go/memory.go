package plait

import (
	"context"
	"strconv"

	"plait.dev/plait/internal/capi"
)

// A MemoryType is where memory lives. Later versions may add types.
type MemoryType uint32

// The memory types.
const (
	// MemoryAuto is whichever the CUDA driver says, if the program has started one, and else MemoryHost.
	MemoryAuto MemoryType = capi.MemoryAuto
	// MemoryHost is ordinary memory. Slices are taken for it.
	MemoryHost MemoryType = capi.MemoryHost
	// MemoryPinned is host memory that CUDA has page-locked.
	MemoryPinned MemoryType = capi.MemoryPinned
	// MemoryCUDA is the memory of an NVIDIA GPU.
	MemoryCUDA MemoryType = capi.MemoryCUDA
	// MemoryManaged is CUDA's managed memory. It counts as GPU memory.
	MemoryManaged MemoryType = capi.MemoryManaged
)

var memoryTypeNames = [...]string{
	MemoryAuto: "auto", MemoryHost: "host", MemoryPinned: "pinned", MemoryCUDA: "cuda", MemoryManaged: "managed",
}

// String gives its name, such as "cuda".
func (t MemoryType) String() string {
	if t < MemoryType(len(memoryTypeNames)) {
		return memoryTypeNames[t]
	}
	return "MemoryType(" + strconv.FormatUint(uint64(t), 10) + ")"
}

// MemoryTypeOf gives the type of the memory at an address. It starts no driver.
func MemoryTypeOf(address uintptr) (MemoryType, error) {
	code, why := capi.MemoryTypeOf(address)
	return MemoryType(code), errorOf(why)
}

// A GPU is one that CUDA shows this process.
type GPU struct {
	_ struct{}

	// Ordinal is CUDA's number for it.
	Ordinal int
	Name    string
	// MemoryBytes is the size of its memory.
	MemoryBytes uint64
	// DMABuf tells whether RDMA devices may be given its memory.
	DMABuf bool
}

// GPUs starts the CUDA driver, and lists its devices. With none it fails as [ErrUnsupported], and says why.
func GPUs() ([]GPU, error) {
	found, why := capi.GPUs()
	var gpus []GPU
	for _, gpu := range found {
		gpus = append(gpus, GPU{Ordinal: gpu.Ordinal, Name: gpu.Name, MemoryBytes: gpu.MemoryBytes, DMABuf: gpu.DMABuf})
	}
	return gpus, errorOf(why)
}

// Memory names bytes that are not Go's, such as a GPU's, for the methods whose names end in Memory. Keep them
// allocated, and leave them alone, until the operation is over.
//
// To name a part of one, change Address and Len in a copy.
type Memory struct {
	// Address must not be that of a Go variable or slice, which may move or be collected.
	Address uintptr
	Len     int
	// Type is believed if it is host or pinned, which saves asking the driver, and is otherwise checked.
	Type MemoryType

	follows bool
	stream  uintptr
	// region is the one that it came from, if any.
	region *Region
}

// After gives the same memory, which an operation touches only after the work that is queued on a CUDA
// stream when that operation starts. Without this, such work must have ended. Later work needs no ordering.
//
// The stream is a CUstream or cudaStream_t, and the memory CUDA, managed or pinned. Stream 0 is the default
// one of the memory's CUDA context, on any thread. A per-thread stream needs [runtime.LockOSThread].
func (m Memory) After(stream uintptr) Memory {
	m.follows, m.stream = true, stream
	return m
}

func (m Memory) foreign() (capi.Foreign, error) {
	if m.Len < 0 {
		return capi.Foreign{}, newError(ErrInvalidInput, "memory cannot have %d bytes", m.Len)
	}
	return capi.Foreign{
		IsSet: true, Address: m.Address, Length: m.Len, Type: uint32(m.Type), Follows: m.follows, Stream: m.stream,
	}, nil
}

// using gives a call memory in place of a slice.
func (c *call) using(memory Memory) *call {
	if len(c.Data) > 0 {
		c.err = newError(ErrInvalidInput, "the message has a Payload as well as memory")
	} else if c.err == nil {
		c.region = memory.region
		c.Foreign, c.err = memory.foreign()
	}
	return c
}

// SendMemory is Send from memory.
func (e *Endpoint) SendMemory(ctx context.Context, tag uint64, data Memory) error {
	return e.call(capi.TagSend).bytes(tag, nil).using(data).run(ctx).err
}

// StartSendMemory is SendMemory without the wait.
func (e *Endpoint) StartSendMemory(tag uint64, data Memory) Pending[struct{}] {
	return start(e.call(capi.TagSend).bytes(tag, nil).using(data), result.nothing)
}

// SendSyncMemory is SendSync from memory.
func (e *Endpoint) SendSyncMemory(ctx context.Context, tag uint64, data Memory) error {
	return e.call(capi.TagSendSync).bytes(tag, nil).using(data).run(ctx).err
}

// StartSendSyncMemory is SendSyncMemory without the wait.
func (e *Endpoint) StartSendSyncMemory(tag uint64, data Memory) Pending[struct{}] {
	return start(e.call(capi.TagSendSync).bytes(tag, nil).using(data), result.nothing)
}

// RecvMemory is Recv into memory.
func (r *receiver) RecvMemory(ctx context.Context, filter Filter, buffer Memory) (Envelope, error) {
	done := r.call(capi.TagRecv).matching(filter, nil).using(buffer).run(ctx)
	return done.envelope(), done.err
}

// StartRecvMemory is RecvMemory without the wait.
func (r *receiver) StartRecvMemory(filter Filter, buffer Memory) Pending[Envelope] {
	c := r.call(capi.TagRecv).matching(filter, nil).using(buffer)
	return start(c, func(done result) Envelope { return done.envelope() })
}

// SendActiveMemory is SendActive with a payload in memory. The message must have no Payload of its own.
func (e *Endpoint) SendActiveMemory(ctx context.Context, message Active, payload Memory) error {
	return e.call(capi.AmSend).activeMessage(&message).using(payload).run(ctx).err
}

// StartSendActiveMemory is SendActiveMemory without the wait.
func (e *Endpoint) StartSendActiveMemory(message Active, payload Memory) Pending[struct{}] {
	return start(e.call(capi.AmSend).activeMessage(&message).using(payload), result.nothing)
}

// FetchMemory is Fetch into memory. If the library refuses the memory, the message is declined.
func (c *Claim) FetchMemory(ctx context.Context, buffer Memory) (int, error) {
	done := c.fetch(nil).using(buffer).run(ctx)
	return done.Length, done.err
}

// StartFetchMemory is FetchMemory without the wait.
func (c *Claim) StartFetchMemory(buffer Memory) Pending[int] {
	return start(c.fetch(nil).using(buffer), result.length)
}

func (e *Endpoint) streamMemory(ctx context.Context, verb capi.Verb, memory Memory) (int, error) {
	done := e.call(verb).using(memory).run(ctx)
	return done.Length, done.err
}

// WriteMemory is Write from memory.
func (e *Endpoint) WriteMemory(ctx context.Context, data Memory) (int, error) {
	return e.streamMemory(ctx, capi.StreamSend, data)
}

// StartWriteMemory is WriteMemory without the wait.
func (e *Endpoint) StartWriteMemory(data Memory) Pending[int] {
	return start(e.call(capi.StreamSend).using(data), result.length)
}

// ReadMemory is Read into memory.
func (e *Endpoint) ReadMemory(ctx context.Context, buffer Memory) (int, error) {
	return e.streamMemory(ctx, capi.StreamRecv, buffer)
}

// StartReadMemory is ReadMemory without the wait.
func (e *Endpoint) StartReadMemory(buffer Memory) Pending[int] {
	return start(e.call(capi.StreamRecv).using(buffer), result.length)
}

// ReadFullMemory is ReadFull into memory.
func (e *Endpoint) ReadFullMemory(ctx context.Context, buffer Memory) (int, error) {
	return e.streamMemory(ctx, capi.StreamRecvAll, buffer)
}

// StartReadFullMemory is ReadFullMemory without the wait.
func (e *Endpoint) StartReadFullMemory(buffer Memory) Pending[int] {
	return start(e.call(capi.StreamRecvAll).using(buffer), result.length)
}

// PutMemory is Put from memory.
func (e *Endpoint) PutMemory(ctx context.Context, key *RemoteKey, offset int, data Memory) error {
	return e.call(capi.Put).remote(key, offset, nil).using(data).run(ctx).err
}

// StartPutMemory is PutMemory without the wait.
func (e *Endpoint) StartPutMemory(key *RemoteKey, offset int, data Memory) Pending[struct{}] {
	return start(e.call(capi.Put).remote(key, offset, nil).using(data), result.nothing)
}

// GetMemory is Get into memory.
func (e *Endpoint) GetMemory(ctx context.Context, key *RemoteKey, offset int, buffer Memory) error {
	return e.call(capi.Get).remote(key, offset, nil).using(buffer).run(ctx).err
}

// StartGetMemory is GetMemory without the wait.
func (e *Endpoint) StartGetMemory(key *RemoteKey, offset int, buffer Memory) Pending[struct{}] {
	return start(e.call(capi.Get).remote(key, offset, nil).using(buffer), result.nothing)
}
