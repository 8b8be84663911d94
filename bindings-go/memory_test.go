package plait_test

import (
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"

	"plait.dev/plait"
)

func onEachRegion(t *testing.T, length int, rights plait.Rights, test func(*testing.T, pair, *plait.Region, *plait.RemoteKey)) {
	for name, newRegion := range map[string]func(*plait.Worker) (*plait.Region, error){
		"allocated":  func(w *plait.Worker) (*plait.Region, error) { return w.Allocate(length, rights) },
		"registered": func(w *plait.Worker) (*plait.Region, error) { return w.Register(make([]byte, length), rights) },
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, p pair) {
				region := must(newRegion(p.b.Worker()))
				defer region.Close()
				key := must(plait.UnpackKey(region.Key()))
				defer key.Close()
				equal(t, key.Len(), length)
				equal(t, key.Rights(), rights)
				test(t, p, region, key)
			})
		})
	}
}

func TestPutAndGet(t *testing.T) {
	onEachRegion(t, large+3, plait.AllRights, func(t *testing.T, p pair, region *plait.Region, key *plait.RemoteKey) {
		for _, size := range sizes {
			ok(p.a.Put(ctx, key, 3, pattern(size)))
			ok(p.a.Flush(ctx))
			sameBytes(t, region.Bytes()[3:3+size], pattern(size))
			got := make([]byte, size)
			ok(p.a.Get(ctx, key, 3, got))
			sameBytes(t, got, pattern(size))
		}
		got := make([]byte, 3)
		p.a.StartPut(key, 0, []byte("abc"))
		ok(p.a.Worker().Fence())
		get := p.a.StartGet(key, 0, got)
		ok(p.a.Worker().Flush(ctx))
		must(get.Wait(ctx))
		sameBytes(t, got, []byte("abc"))
	})
}

func atomics[W plait.Word](t *testing.T, e *plait.Endpoint, key *plait.RemoteKey, load func() uint64) {
	top := ^W(0)
	before := uint64(0)
	for _, step := range []struct {
		change plait.Atomic
		after  W
	}{
		{plait.Swap(top), top},
		{plait.Add(W(13)), 12},
		{plait.And(W(6)), 4},
		{plait.Or(W(5)), 5},
		{plait.Xor(W(3)), 6},
		{plait.CompareSwap(W(5), 1), 6},
		{plait.CompareSwap(W(6), 1), 1},
	} {
		equal(t, must(e.FetchAtomic(ctx, key, 8, step.change)), before)
		before = load()
		equal(t, before, uint64(step.after))
	}
	ok(e.Atomic(ctx, key, 8, plait.Add(W(1))))
	must(e.StartAtomic(key, 8, plait.Add(W(1))).Wait(ctx))
	ok(e.Flush(ctx))
	equal(t, must(e.StartFetchAtomic(key, 8, plait.Swap(W(0))).Wait(ctx)), 3)
}

func TestAtomics(t *testing.T) {
	onEachRegion(t, 64, plait.AllRights, func(t *testing.T, p pair, region *plait.Region, key *plait.RemoteKey) {
		wide, narrow := must(region.Uint64(8)), must(region.Uint32(8))
		atomics[uint64](t, p.a, key, wide.Load)
		atomics[uint32](t, p.a, key, func() uint64 { return uint64(narrow.Load()) })
		for _, offset := range []int{-8, 4, 64} {
			fails(t, second(region.Uint64(offset)), plait.ErrInvalidInput)
		}
	})
}

func TestRefusals(t *testing.T) {
	rights := plait.MayRead | plait.MayAtomic
	onEachRegion(t, 64, rights, func(t *testing.T, p pair, region *plait.Region, key *plait.RemoteKey) {
		buffer := make([]byte, 8)
		fails(t, p.a.Put(ctx, key, 0, buffer), plait.ErrAccessDenied, os.ErrPermission)
		fails(t, p.a.Get(ctx, key, 57, buffer), plait.ErrAccessDenied)
		fails(t, p.a.Atomic(ctx, key, 4, plait.Add(uint64(1))), plait.ErrAccessDenied)
		fails(t, p.a.Atomic(ctx, key, 0, plait.Atomic{}), plait.ErrInvalidInput)
		fails(t, p.a.Get(ctx, key, -1, buffer), plait.ErrInvalidInput)
		fails(t, p.a.Get(ctx, nil, 0, buffer), plait.ErrInvalidInput)
		ok(p.a.Get(ctx, key, 56, buffer))

		ok(region.Close())
		fails(t, region.Close(), net.ErrClosed)
		equal(t, len(region.Bytes()), 0)
		fails(t, second(region.Uint64(0)), plait.ErrClosed)
		fails(t, p.a.Get(ctx, key, 0, buffer), plait.ErrAccessDenied)
		ok(key.Close())
		fails(t, p.a.Get(ctx, key, 0, buffer), plait.ErrClosed)
	})
}

func TestBadRegions(t *testing.T) {
	w := newWorker(t, "shm")
	fails(t, second(w.Allocate(-1, plait.AllRights)), plait.ErrInvalidInput)
	fails(t, second(w.Allocate(1<<60, plait.AllRights)), plait.ErrLimit)
	fails(t, second(w.Register(make([]byte, 8), 8)), plait.ErrInvalidInput)
	fails(t, second(plait.UnpackKey(nil)), plait.ErrInvalidInput)
	ok(must(w.Allocate(0, plait.AllRights)).Close())
	ok(must(w.Register(nil, plait.AllRights)).Close())
}

func TestARegionThatIsForgottenLivesOn(t *testing.T) {
	p := newPair(t, "tcp")
	sibling := must(p.b.Worker().Sibling())
	key := must(plait.UnpackKey(must(sibling.Register(pattern(999), plait.MayRead)).Key()))
	sibling.Abort()
	runtime.GC()
	runtime.GC()
	got := make([]byte, 999)
	ok(p.a.Get(ctx, key, 0, got))
	sameBytes(t, got, pattern(999))
}

func TestAnAllocationLastsWhileOperationsUseIt(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		var regions []*plait.Region
		for _, w := range []*plait.Worker{p.a.Worker(), p.a.Worker(), p.b.Worker()} {
			regions = append(regions, must(w.Allocate(large, plait.AllRights)))
			copy(regions[len(regions)-1].Bytes(), pattern(large))
		}
		stale, key := regions[1].Bytes(), must(plait.UnpackKey(regions[0].Key()))
		send := p.a.StartSend(0, regions[0].Bytes())
		frames := p.a.StartSendFrames([]byte("x"), regions[1].Bytes()[1:], regions[2].Bytes())
		for _, region := range regions {
			ok(region.Close())
		}
		failsWith(t, p.a.Send(ctx, 0, stale), plait.ErrClosed, "region")
		got := make([]byte, large)
		fails(t, p.b.Get(ctx, key, 0, got), plait.ErrAccessDenied)
		must(p.b.Recv(ctx, plait.AnyTag(), got))
		sameBytes(t, got, pattern(large))
		sameFrames(t, must(p.b.RecvFrames(ctx)), [][]byte{[]byte("x"), pattern(large)[1:], pattern(large)})
		must(send.Wait(ctx))
		must(frames.Wait(ctx))
	})
}

func TestMemoryThatIsNotGos(t *testing.T) {
	p := newPair(t, "shm")
	mapping := must(syscall.Mmap(-1, 0, 4096, syscall.PROT_READ, syscall.MAP_ANON|syscall.MAP_PRIVATE))
	defer syscall.Munmap(mapping)
	ok(p.a.SendFrames(ctx, mapping))
	sameFrames(t, must(p.b.RecvFrames(ctx)), [][]byte{make([]byte, 4096)})
	region := must(p.b.Worker().Register(mapping, plait.MayRead))
	defer region.Close()
	got := pattern(8)
	ok(p.a.Get(ctx, must(plait.UnpackKey(region.Key())), 0, got))
	sameBytes(t, got, make([]byte, 8))
}
