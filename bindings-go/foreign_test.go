package plait_test

import (
	"fmt"
	"syscall"
	"testing"
	"unsafe"

	"plait.dev/plait"
)

func mapping(t *testing.T, length int) ([]byte, plait.Memory) {
	data := must(syscall.Mmap(-1, 0, length, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE))
	t.Cleanup(func() { ok(syscall.Munmap(data)) })
	return data, plait.Memory{Address: uintptr(unsafe.Pointer(&data[0])), Len: length}
}

func TestForeignHostMemory(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		data, memory := mapping(t, 100)
		ok(p.a.Send(ctx, 1, pattern(100)))
		must(p.b.RecvMemory(ctx, plait.Tag(1), memory))
		sameBytes(t, data, pattern(100))

		foreign := must(p.b.Worker().RegisterMemory(memory, plait.MayRead))
		sameBytes(t, foreign.Bytes(), data)
		for _, region := range []*plait.Region{foreign, must(p.b.Worker().Register(pattern(100), plait.MayRead))} {
			part := region.Memory()
			equal(t, fmt.Sprint(part.Type, part.Len), "host 100")
			part.Address, part.Len = part.Address+10, 20
			ok(p.b.SendMemory(ctx, 2, part))
			got, _, err := p.a.RecvBytes(ctx, plait.Tag(2))
			sameBytes(t, must(got, err), data[10:30])
			ok(region.Close())
			fails(t, p.b.SendMemory(ctx, 2, part), plait.ErrClosed)
			fails(t, second(p.b.Worker().RegisterMemory(part, 0)), plait.ErrClosed)
		}
	})
}

func TestWrongMemory(t *testing.T) {
	p := newPair(t, "shm")
	_, memory := mapping(t, 8)
	for text, wrong := range map[string]plait.Memory{
		"-1 bytes":        {Address: memory.Address, Len: -1},
		"NULL":            {Len: 1},
		"memory type 9":   {Address: memory.Address, Len: 8, Type: 9},
		"follow a stream": memory.After(0),
	} {
		failsWith(t, p.a.SendMemory(ctx, 1, wrong), plait.ErrInvalidInput, text)
		failsWith(t, second(p.a.Worker().RegisterMemory(wrong, 0)), plait.ErrInvalidInput, text)
	}
	failsWith(t, p.a.SendActiveMemory(ctx, plait.Active{Payload: pattern(1)}, memory), plait.ErrInvalidInput, "Payload")
	failsWith(t, second(p.a.Worker().AllocateIn(plait.MemoryCUDA, -1, 8, 0)), plait.ErrInvalidInput, "GPU -1")
	fails(t, p.a.SendMemory(ended(), 1, memory), plait.ErrCanceled)
}

func TestWithoutAGPU(t *testing.T) {
	p := newPair(t, "shm")
	_, memory := mapping(t, 8)
	equal(t, must(plait.MemoryTypeOf(memory.Address)), plait.MemoryHost)
	memory.Type = plait.MemoryCUDA
	failsWith(t, second(plait.GPUs()), plait.ErrUnsupported, "CUDA driver")
	failsWith(t, p.a.SendMemory(ctx, 1, memory), plait.ErrUnsupported, "CUDA driver")
	failsWith(t, second(p.a.Worker().AllocateIn(plait.MemoryCUDA, 0, 8, 0)), plait.ErrUnsupported, "CUDA driver")
}
