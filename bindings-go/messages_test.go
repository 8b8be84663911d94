package plait_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"plait.dev/plait"
)

var sizes = []int{0, 1, 8, 41, 8 << 10, 100_000, large}

func TestTaggedMessagesOfEverySize(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		for _, size := range sizes {
			sending := later(func() error { return p.a.Send(ctx, 7, pattern(size)) })
			buffer := make([]byte, size+1)
			equal(t, must(p.b.Recv(ctx, plait.Tag(7), buffer)), plait.Envelope{Tag: 7, Len: size, Sender: p.b})
			sameBytes(t, buffer, append(pattern(size), 0))
			ok(sending())

			send := p.b.StartSend(1<<63, pattern(size))
			data, envelope, err := p.a.Worker().RecvBytes(ctx, plait.AnyTag())
			ok(err)
			equal(t, envelope, plait.Envelope{Tag: 1 << 63, Len: size, Sender: p.a})
			sameBytes(t, data, pattern(size))
			must(send.Wait(ctx))
		}
	})
}

func TestFiltersAndProbes(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		_, found, err := p.b.TryProbe(plait.AnyTag())
		ok(err)
		equal(t, found, false)
		for _, tag := range []uint64{0x11, 0x22, 0x23, 0} {
			ok(p.a.Send(ctx, tag, []byte("abc")))
		}
		equal(t, must(p.b.Probe(ctx, plait.Filter{})), plait.Envelope{Tag: 0, Len: 3, Sender: p.b})
		envelope, found, err := p.b.Worker().TryProbe(plait.Masked(0x2f, 0xf0))
		ok(err)
		equal(t, found, true)
		equal(t, envelope, plait.Envelope{Tag: 0x22, Len: 3, Sender: p.b})
		buffer := make([]byte, 3)
		equal(t, must(p.b.Recv(ctx, plait.Masked(0x20, 0xf0), buffer)).Tag, 0x22)
		equal(t, must(p.b.Recv(ctx, plait.AnyTag(), buffer)).Tag, 0x11)

		envelope, err = p.b.Recv(ctx, plait.Tag(0x23), buffer[:2])
		fails(t, err, plait.ErrTruncated)
		equal(t, envelope, plait.Envelope{Tag: 0x23, Len: 3, Sender: p.b})
	})
}

func TestSyncSendWaitsForItsMatch(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		fails(t, p.a.SendSync(soon(t), 1, []byte("x")), plait.ErrTimedOut)
		receive := p.b.StartRecv(plait.Tag(2), make([]byte, 1))
		must(p.a.StartSendSync(2, []byte("y")).Wait(ctx))
		equal(t, must(receive.Wait(ctx)).Len, 1)
	})
}

func TestPipelinedOperationsKeepTheirOrder(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		var receives []plait.Pending[plait.Envelope]
		var buffers [][]byte
		for index := 0; index < 200; index++ {
			buffers = append(buffers, make([]byte, index*index*5))
			receives = append(receives, p.b.StartRecv(plait.AnyTag(), buffers[index]))
		}
		// Nothing refers to the sends or their bytes but plait.
		for index := range buffers {
			p.a.StartSend(uint64(index), pattern(len(buffers[index])))
		}
		runtime.GC()
		for index := len(buffers) - 1; index >= 0; index-- {
			equal(t, must(receives[index].Wait(ctx)).Tag, uint64(index))
			sameBytes(t, buffers[index], pattern(len(buffers[index])))
		}
	})
}

func TestActiveMessages(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		for _, delivery := range []plait.Delivery{plait.Auto, plait.Eager, plait.Rendezvous} {
			for _, size := range sizes {
				header := pattern(min(size, plait.MaxHeader))
				receive := p.b.Worker().StartRecvActive()
				ok(p.a.SendActive(ctx, plait.Active{ID: 9, Header: header, Payload: pattern(size), Delivery: delivery}))
				got := must(receive.Wait(ctx))
				equal(t, got.ID, 9)
				equal(t, got.Sender, p.b)
				sameBytes(t, got.Header, header)
				sameBytes(t, got.Payload, pattern(size))
			}
		}
		header := []byte("kept")
		send := p.a.StartSendActive(plait.Active{Header: header, Delivery: plait.Rendezvous, Payload: []byte("x")})
		copy(header, "lost")
		isPending(t, send)
		sameBytes(t, must(p.b.RecvActive(ctx)).Header, []byte("kept"))
		must(send.Wait(ctx))
	})
}

func TestClaims(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		send := p.a.StartSend(5, pattern(large))
		claim := must(p.b.Claim(ctx, plait.AnyTag()))
		equal(t, claim.Envelope, plait.Envelope{Tag: 5, Len: large, Sender: p.b})
		equal(t, claim.ID(), 0)
		buffer := make([]byte, claim.Len)
		fails(t, second(claim.Fetch(ended(), buffer)), plait.ErrCanceled)
		equal(t, must(claim.Fetch(ctx, buffer)), large)
		sameBytes(t, buffer, pattern(large))
		must(send.Wait(ctx))
		failsWith(t, second(claim.Fetch(ctx, buffer)), plait.ErrInvalidInput, "fetched or declined before")

		message := plait.Active{ID: 3, Header: []byte("head"), Payload: buffer}
		send = p.a.StartSendActive(message)
		claim = must(p.b.Worker().ClaimActive(ctx))
		equal(t, claim.Envelope, plait.Envelope{Len: large, Sender: p.b})
		equal(t, claim.ID(), 3)
		sameBytes(t, claim.Header, []byte("head"))
		claim.Decline()
		claim.Decline()
		fails(t, second(send.Wait(ctx)), plait.ErrRejected)

		p.a.StartSendActive(message)
		length, err := must(p.b.ClaimActive(ctx)).StartFetch(make([]byte, 10)).Wait(ctx)
		fails(t, err, plait.ErrTruncated)
		equal(t, length, 10)
	})
}

func TestWhatIsDroppedDoesNotHangItsPeer(t *testing.T) {
	p := newPair(t, "shm")
	send, call := p.a.StartSend(0, pattern(large)), p.a.StartCall(0)
	must(p.b.Claim(ctx, plait.AnyTag()))
	must(p.b.RecvRequest(ctx))
	runtime.GC()
	fails(t, second(send.Wait(ctx)), plait.ErrRejected)
	fails(t, second(call.Wait(ctx)), plait.ErrRejected)
}

func TestMux(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		var mux plait.Mux
		seen, kept := make(chan string, 1), make(chan *plait.Claim, 1)
		mux.Handle(1, func(c *plait.Claim) {
			payload := make([]byte, c.Len)
			must(c.Fetch(ctx, payload))
			ok(c.Sender.Send(ctx, 0, payload))
			mux.Handle(1, nil)
		})
		mux.Handle(2, func(c *plait.Claim) { c.Keep(); kept <- c })
		serving := later(func() error { return mux.Serve(ctx, p.b) })
		waits := func(id uint32) plait.Active {
			return plait.Active{ID: id, Header: []byte("head"), Payload: []byte("body"), Delivery: plait.Rendezvous}
		}

		ok(p.a.SendActive(ctx, waits(1)))
		equal(t, must(p.a.Recv(ctx, plait.Tag(0), make([]byte, 9))).Len, 4)
		fails(t, p.a.SendActive(ctx, waits(1)), plait.ErrRejected)

		mux.HandleOthers(func(c *plait.Claim) { seen <- string(c.Header) })
		send := p.a.StartSendActive(waits(2))
		fails(t, p.a.SendActive(ctx, waits(3)), plait.ErrRejected)
		equal(t, <-seen, "head")
		equal(t, must((<-kept).Fetch(ctx, make([]byte, 9))), 4)
		must(send.Wait(ctx))

		ok(p.a.Close(ctx))
		fails(t, serving(), plait.ErrClosed)
	})
}

func sameFrames(t *testing.T, got, want [][]byte) {
	t.Helper()
	equal(t, len(got), len(want))
	for index := range got {
		sameBytes(t, got[index], want[index])
	}
}

func TestFrames(t *testing.T) {
	many := make([][]byte, 10_000)
	for index := range many {
		many[index] = pattern(index % 7)
	}
	onEach(t, func(t *testing.T, p pair) {
		for _, frames := range [][][]byte{nil, {nil}, {pattern(3), {}, pattern(large)}, many, {pattern(1)}} {
			receive := p.b.StartRecvFrames()
			ok(p.a.SendFrames(ctx, frames...))
			sameFrames(t, must(receive.Wait(ctx)), frames)
			send := p.b.StartSendFrames(frames...)
			sameFrames(t, must(p.a.RecvFrames(ctx)), frames)
			must(send.Wait(ctx))
		}
	})
}

func TestCalls(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		first := p.a.StartCall(1, []byte("one"))
		calling := later(func() error {
			reply, err := p.a.Call(ctx, 2, pattern(large), nil)
			if err == nil && len(reply[0]) != large {
				t.Error("the reply is cut")
			}
			return err
		})
		one, two := must(p.b.RecvRequest(ctx)), must(p.b.RecvRequest(ctx))
		equal(t, [2]uint32{one.Method, two.Method}, [2]uint32{1, 2})
		sameFrames(t, two.Frames, [][]byte{pattern(large), nil})
		fails(t, two.Reply(ended()), plait.ErrCanceled)
		ok(two.Reply(ctx, two.Frames...))
		ok(calling())
		failsWith(t, two.Reply(ctx), plait.ErrInvalidInput, "answered before")
		isPending(t, first)
		must(one.StartReply([]byte("uno")).Wait(ctx))
		one.Fail("too late")
		sameFrames(t, must(first.Wait(ctx)), [][]byte{[]byte("uno")})

		failing := p.a.StartCall(3)
		must(p.b.RecvRequest(ctx)).Fail("no\x00such\xffthing" + strings.Repeat("é", 5000))
		failsWith(t, second(failing.Wait(ctx)), plait.ErrRejected, "no\uFFFDsuch\uFFFDthing")
	})
}

func TestStream(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		data := pattern(3 * large)
		read := p.b.StartRead(make([]byte, 1))
		equal(t, must(p.b.Read(ctx, nil)), 0)
		equal(t, must(p.a.Write(ctx, []byte("x"))), 1)
		equal(t, must(read.Wait(ctx)), 1)

		write := p.a.StartWrite(data)
		ending := later(func() error { return p.a.Shutdown(ctx) })
		got := make([]byte, len(data)+1)
		some := must(p.b.Read(ctx, got[:100]))
		rest, err := p.b.ReadFull(ctx, got[some:])
		fails(t, err, plait.ErrClosed)
		sameBytes(t, got[:some+rest], data)
		equal(t, must(write.Wait(ctx)), len(data))
		ok(ending())

		ok(p.b.Ended(ctx))
		fails(t, second(p.a.Write(ctx, data)), plait.ErrClosed)
		read = p.a.StartReadFull(got[:4])
		must(p.b.Write(ctx, []byte("ba")))
		isPending(t, read)
		must(p.b.Write(ctx, []byte("ck")))
		equal(t, must(read.Wait(ctx)), 4)
	})
}

// cgo refuses a pointer to such an object, if it does not know that only bytes are meant.
func TestSlicesInsideObjectsWithPointers(t *testing.T) {
	p := newPair(t, "shm")
	it := &struct {
		pointer *time.Time
		bytes   [512]byte
	}{pointer: new(time.Time)}
	receive := p.b.StartRecv(plait.AnyTag(), it.bytes[256:])
	ok(p.a.Send(ctx, 0, it.bytes[:8]))
	must(receive.Wait(ctx))
	ok(p.a.SendFrames(ctx, it.bytes[:8], it.bytes[8:]))
	ok(p.a.SendActive(ctx, plait.Active{Header: it.bytes[:8]}))
	region := must(p.a.Worker().Register(it.bytes[:], plait.MayRead))
	defer region.Close()
	must(plait.UnpackKey(it.bytes[:copy(it.bytes[:], region.Key())]))
	must(p.a.Worker().ConnectWorker(it.bytes[:copy(it.bytes[:], must(p.b.Worker().Address()))]))
}
