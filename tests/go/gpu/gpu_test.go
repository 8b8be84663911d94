// These need a driver, such as that of tests/gpu/simulate.
package plait_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand"
	"sync"
	"testing"

	"plait.dev/plait"
	"plait.dev/tests/cuda"
)

const large = 1 << 20

var (
	ctx   = context.Background()
	sizes = []int{8, 20000, large}
)

func onEach(t *testing.T, test func(t *testing.T, a, b *plait.Endpoint)) {
	cuda.Start()
	for _, transport := range []string{"shm", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			settings := plait.Settings{"transports": transport + ",tcp", "net_devices": "lo"}
			client, server := must(plait.NewWorker(settings)), must(plait.NewWorker(settings))
			defer client.Abort()
			defer server.Abort()
			listener := must(server.Listen("127.0.0.1:0"))
			accepted := make(chan *plait.Endpoint)
			go func() { accepted <- must(listener.Accept(ctx)) }()
			a := must(client.Connect(ctx, listener.Addr().String()))
			equal(t, must(a.Path()).Transport, transport)
			test(t, a, <-accepted)
		})
	}
}

func allocate(t *testing.T, gpu, length int, hint plait.MemoryType) plait.Memory {
	address := cuda.Allocate(gpu, length, hint == plait.MemoryManaged)
	t.Cleanup(func() { cuda.Free(address) })
	return plait.Memory{Address: address, Len: length, Type: hint}
}

func noise(seed, length int) []byte {
	data := make([]byte, length)
	rand.New(rand.NewSource(int64(seed))).Read(data)
	return data
}

func holds(t *testing.T, memory plait.Memory, want []byte) {
	t.Helper()
	if got := cuda.Read(memory.Address, memory.Len); !bytes.Equal(got, want) {
		t.Errorf("got %d bytes %.12x, want %d bytes %.12x", len(got), got, len(want), want)
	}
}

func TestEveryOperation(t *testing.T) {
	onEach(t, func(t *testing.T, a, b *plait.Endpoint) {
		hints := []plait.MemoryType{plait.MemoryAuto, plait.MemoryManaged, plait.MemoryCUDA}
		for index, size := range sizes {
			data, room := allocate(t, 0, size, plait.MemoryAuto), allocate(t, 1, size, hints[index])
			region := must(b.Worker().RegisterMemory(allocate(t, 1, size, plait.MemoryAuto), plait.AllRights))
			defer region.Close()
			key := must(plait.UnpackKey(region.Key()))
			defer key.Close()
			message := plait.Active{ID: 3, Header: []byte("head")}
			claim := func() *plait.Claim {
				claim := must(b.ClaimActive(ctx))
				equal(t, fmt.Sprint(claim.ID(), string(claim.Header), claim.Len), fmt.Sprint(3, "head", size))
				return claim
			}
			first, rest := room, room
			first.Len, rest.Address, rest.Len = 1, room.Address+1, size-1
			// Each way has one side that blocks, and one that does not.
			for seed, way := range []func(){
				func() {
					sent := a.StartSendMemory(1, data)
					equal(t, must(b.RecvMemory(ctx, plait.Tag(1), room)).Len, size)
					must(sent.Wait(ctx))
				},
				func() {
					received := b.Worker().StartRecvMemory(plait.AnyTag(), room)
					ok(a.SendMemory(ctx, 2, data))
					equal(t, must(received.Wait(ctx)), plait.Envelope{Tag: 2, Len: size, Sender: b})
				},
				func() {
					sent := a.StartSendSyncMemory(3, data)
					isPending(t, sent)
					must(b.RecvMemory(ctx, plait.Tag(3), room))
					must(sent.Wait(ctx))
				},
				func() {
					received := b.StartRecvMemory(plait.Tag(4), room)
					ok(a.SendSyncMemory(ctx, 4, data))
					must(received.Wait(ctx))
				},
				func() {
					sent := a.StartSendActiveMemory(message, data)
					equal(t, must(claim().FetchMemory(ctx, room)), size)
					must(sent.Wait(ctx))
				},
				func() {
					sent := make(chan error)
					go func() { sent <- a.SendActiveMemory(ctx, message, data) }()
					equal(t, must(claim().StartFetchMemory(room).Wait(ctx)), size)
					ok(<-sent)
				},
				func() {
					sent := a.StartWriteMemory(data)
					equal(t, must(b.ReadMemory(ctx, first))+must(b.ReadFullMemory(ctx, rest)), size)
					must(sent.Wait(ctx))
				},
				func() {
					one, others := b.StartReadMemory(first), b.StartReadFullMemory(rest)
					equal(t, must(a.WriteMemory(ctx, data)), size)
					equal(t, must(one.Wait(ctx))+must(others.Wait(ctx)), size)
				},
				func() {
					ok(a.PutMemory(ctx, key, 0, data))
					ok(a.Flush(ctx))
					must(a.StartGetMemory(key, 0, room).Wait(ctx))
				},
				func() {
					must(a.StartPutMemory(key, 0, data).Wait(ctx))
					ok(a.Flush(ctx))
					ok(a.GetMemory(ctx, key, 0, room))
				},
			} {
				want := noise(seed, size)
				cuda.Write(data.Address, want)
				way()
				holds(t, room, want)
			}
		}
	})
}

func TestOperationsFollowAStream(t *testing.T) {
	onEach(t, func(t *testing.T, a, b *plait.Endpoint) {
		for round := 0; round < 2*len(sizes); round++ {
			size, onDefault := sizes[round/2], round%2 == 1
			memory, room := allocate(t, 1, size, plait.MemoryCUDA), make([]byte, size)
			stream, release := cuda.FillLater(onDefault, memory.Address, 7, size)
			defer release()
			// This one is never delivered.
			fails(t, a.SendMemory(soon(t), 1, memory.After(stream)), context.DeadlineExceeded)
			sent, received := a.StartSendMemory(2, memory.After(stream)), b.StartRecv(plait.AnyTag(), room)
			isPending(t, received)
			release()
			must(sent.Wait(ctx))
			equal(t, must(received.Wait(ctx)).Tag, 2)
			equal(t, bytes.Count(room, []byte{7}), size)

			stream, release = cuda.FillLater(onDefault, memory.Address, 9, size)
			defer release()
			fails(t, second(b.RecvMemory(soon(t), plait.Tag(3), memory.After(stream))), context.DeadlineExceeded)
			want := noise(round, size)
			sent = a.StartSend(3, want)
			must(b.Probe(ctx, plait.Tag(3)))
			received = b.StartRecvMemory(plait.Tag(3), memory.After(stream))
			isPending(t, received)
			release()
			must(received.Wait(ctx))
			must(sent.Wait(ctx))
			holds(t, memory, want)
		}
	})
}

func TestRegionsOfEachType(t *testing.T) {
	onEach(t, func(t *testing.T, a, b *plait.Endpoint) {
		gpus := must(plait.GPUs())
		last := gpus[len(gpus)-1]
		equal(t, last.Ordinal == len(gpus)-1 && last.Name != "" && last.MemoryBytes >= large, true)
		fails(t, second(a.Worker().AllocateIn(plait.MemoryCUDA, len(gpus), 8, 0)), plait.ErrInvalidInput)
		for kind := plait.MemoryHost; kind <= plait.MemoryManaged; kind++ {
			region := must(b.Worker().AllocateIn(kind, last.Ordinal, large, plait.AllRights))
			memory, want, room := region.Memory(), noise(int(kind), large), make([]byte, large)
			equal(t, memory.Type, kind)
			equal(t, must(plait.MemoryTypeOf(memory.Address)), kind)
			if kind >= plait.MemoryCUDA {
				equal(t, cuda.GPUOf(memory.Address), last.Ordinal)
				equal(t, region.Bytes() == nil, true)
				fails(t, second(region.Uint64(0)), plait.ErrUnsupported)
			} else {
				equal(t, len(region.Bytes()), large)
			}
			key := must(plait.UnpackKey(region.Key()))
			ok(a.Put(ctx, key, 0, want))
			ok(a.Flush(ctx))
			ok(key.Close())

			// Sends keep the allocation past its Close, on its own worker and on a stranger.
			own, other := b.StartSendMemory(1, memory), a.StartSendMemory(1, memory)
			ok(region.Close())
			for _, receiver := range []*plait.Endpoint{a, b} {
				clear(room)
				must(receiver.Recv(ctx, plait.Tag(1), room))
				equal(t, bytes.Equal(room, want), true)
			}
			must(own.Wait(ctx))
			must(other.Wait(ctx))
			fails(t, b.SendMemory(ctx, 1, memory), plait.ErrClosed)
		}
	})
}

func TestWrongMemoryIsRefused(t *testing.T) {
	onEach(t, func(t *testing.T, a, b *plait.Endpoint) {
		memory := allocate(t, 0, 256, plait.MemoryCUDA)
		memory.Len++
		fails(t, a.SendMemory(ctx, 1, memory), plait.ErrInvalidInput)
		region := must(a.Worker().Allocate(8, 0))
		defer region.Close()
		host := plait.Memory{Address: region.Memory().Address, Len: 8, Type: plait.MemoryCUDA}
		fails(t, second(b.RecvMemory(ctx, plait.AnyTag(), host)), plait.ErrInvalidInput)
	})
}

func TestManyGoroutinesOnTwoGPUs(t *testing.T) {
	onEach(t, func(t *testing.T, a, b *plait.Endpoint) {
		var all sync.WaitGroup
		for tag := 0; tag < 8; tag++ {
			size := sizes[tag%len(sizes)]/4 + tag
			data, room := allocate(t, tag%2, size, plait.MemoryAuto), allocate(t, tag/4, size, plait.MemoryCUDA)
			all.Add(1)
			go func(tag int) {
				defer all.Done()
				for round := 0; round < 4; round++ {
					want := noise(8*round+tag, size)
					cuda.Write(data.Address, want)
					sent := a.StartSendMemory(uint64(tag), data.After(0))
					must(b.RecvMemory(ctx, plait.Tag(uint64(tag)), room))
					must(sent.Wait(ctx))
					holds(t, room, want)
				}
			}(tag)
		}
		all.Wait()
	})
}
