package plait_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"plait.dev/plait"
)

// crowd runs function in so many goroutines, and gives their errors when asked.
func crowd(count int, function func(index int) error) func() error {
	var group sync.WaitGroup
	errs := make([]error, count)
	for index := range errs {
		group.Add(1)
		go func(index int) {
			defer group.Done()
			errs[index] = function(index)
		}(index)
	}
	return func() error { group.Wait(); return errors.Join(errs...) }
}

func threads() int {
	return len(must(os.ReadDir("/proc/self/task")))
}

func TestTenThousandGoroutinesOnFourEndpoints(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		const count, rounds = 10_000, 3
		var near, far [4]*plait.Endpoint
		for index := range near {
			near[index], far[index] = connect(p.a.Worker(), p.b.Worker())
		}
		before := threads()
		var waiting sync.WaitGroup
		waiting.Add(count)
		echoes := crowd(count, func(index int) error {
			waiting.Done()
			buffer, tag := make([]byte, 8), uint64(index)
			for round := 0; round < rounds; round++ {
				envelope, err := p.b.Worker().Recv(ctx, plait.Tag(tag), buffer)
				if err == nil {
					err = envelope.Sender.Send(ctx, tag, buffer)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		waiting.Wait()
		ok(crowd(count, func(index int) error {
			e, buffer, tag := near[index%len(near)], make([]byte, 8), uint64(index)
			for round := uint64(0); round < rounds; round++ {
				if err := e.Send(ctx, tag, binary.BigEndian.AppendUint64(nil, tag<<8|round)); err != nil {
					return err
				}
				if _, err := e.Recv(ctx, plait.Tag(tag), buffer); err != nil {
					return err
				}
				if got := binary.BigEndian.Uint64(buffer); got != tag<<8|round {
					return fmt.Errorf("goroutine %d got %#x", index, got)
				}
			}
			return nil
		})())
		ok(echoes())
		// Go ends no thread, so this is the most that there were.
		if grown := threads() - before; grown > runtime.GOMAXPROCS(0)+16 {
			t.Fatalf("the goroutines took %d threads", grown)
		}
	})
}

func TestManyGoroutinesSendAndSetHandlers(t *testing.T) {
	onEach(t, func(t *testing.T, p pair) {
		const senders, each = 32, 100
		var mux plait.Mux
		var next [senders]int
		var handled sync.WaitGroup
		handled.Add(senders * each)
		check := func(c *plait.Claim) {
			defer handled.Done()
			payload := make([]byte, c.Len)
			if must(c.Fetch(ctx, payload)) != next[c.ID()]*300 || string(payload) != string(pattern(c.Len)) {
				t.Errorf("message %d of sender %d is wrong", next[c.ID()], c.ID())
			}
			next[c.ID()]++
		}
		serving := later(func() error { return mux.Serve(ctx, p.b.Worker()) })
		ok(crowd(senders, func(index int) (err error) {
			for round := 0; round < each && err == nil; round++ {
				mux.Handle(uint32(index), check)
				err = p.a.SendActive(ctx, plait.Active{ID: uint32(index), Payload: pattern(round * 300)})
			}
			return err
		})())
		handled.Wait()
		p.b.Worker().Abort()
		fails(t, serving(), plait.ErrClosed)
	})
}

func TestClosingRacesWithEveryUse(t *testing.T) {
	for round := 0; round < 24; round++ {
		p := newPair(t, []string{"shm", "tcp"}[round%2])
		w := p.a.Worker()
		region, local := must(p.b.Worker().Allocate(8, plait.AllRights)), must(w.Allocate(8, plait.AllRights))
		key := must(plait.UnpackKey(region.Key()))
		uses := []func() error{
			func() error { return p.a.Send(ctx, 0, make([]byte, 8)) },
			func() error { return second(p.a.Recv(ctx, plait.AnyTag(), nil)) },
			func() error { return second(p.a.StartCall(0).Wait(ctx)) },
			func() error { return p.a.Get(ctx, key, 0, make([]byte, 8)) },
			func() error { return second(p.a.Path()) },
			func() error { return second(w.Address()) },
			func() error { return second(w.Joined(ctx)) },
			func() error {
				listener, err := w.Listen("127.0.0.1:0")
				if err == nil {
					listener.Close()
				}
				return err
			},
		}
		using := crowd(2*len(uses), func(index int) error {
			for {
				err := uses[index/2]()
				for _, kind := range []plait.Kind{plait.ErrClosed, plait.ErrCanceled, plait.ErrAccessDenied} {
					if errors.Is(err, kind) {
						return nil
					}
				}
				if err != nil {
					return err
				}
				runtime.Gosched()
			}
		})
		time.Sleep(time.Duration(round) * 100 * time.Microsecond)
		ends := []func(){
			func() { p.a.Close(ctx) }, p.a.Abort, func() { w.Close(ctx) }, w.Abort,
			func() { key.Close() }, func() { region.Close() }, func() { local.Close() },
		}
		ok(crowd(len(ends), func(index int) error { ends[(index+round)%len(ends)](); return nil })())
		ok(using())
		p.b.Worker().Abort()
	}
}

// Both sides, and both drivers, then take turns on one thread.
func TestOneProcessorServesAll(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	onEach(t, func(t *testing.T, p pair) {
		// The profiler's signals interrupt system calls.
		if pprof.StartCPUProfile(io.Discard) == nil {
			defer pprof.StopCPUProfile()
		}
		var done atomic.Int32
		const pairs, rounds = 4, 200
		ok(crowd(2*pairs, func(index int) (err error) {
			e, tag := []*plait.Endpoint{p.a, p.b}[index%2], uint64(index/2)
			for round := index % 2; err == nil && round < 2*rounds+index%2; round++ {
				if round%2 == 0 {
					err = e.Send(ctx, tag, nil)
				} else {
					_, err = e.Recv(ctx, plait.Tag(tag), nil)
					done.Add(1)
				}
			}
			return err
		})())
		equal(t, done.Load(), 2*pairs*rounds)
	})
}

// It counts wake-ups, which do not depend on the machine's load as time does.
func TestAnIdleWorkerSleeps(t *testing.T) {
	switches := func() int64 {
		var usage syscall.Rusage
		ok(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Nvcsw + usage.Nivcsw
	}
	onEach(t, func(t *testing.T, p pair) {
		receive := p.b.StartRecv(plait.AnyTag(), nil)
		limit := within(t, patience)
		for before := int64(0); switches()-before > 30; time.Sleep(100 * time.Millisecond) {
			ok(limit.Err())
			before = switches()
		}
		stacks := make([]byte, 1<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
		equal(t, len(driversInPoller.FindAll(stacks, -1)), 2)
		ok(p.a.Send(ctx, 0, nil))
		must(receive.Wait(ctx))
	})
}

var driversInPoller = regexp.MustCompile(`\[IO wait\]:\n(.+\n)*plait.dev/plait.\(\*driver\).run`)
