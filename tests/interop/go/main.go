// The Go peer of the interop suite. ../README.md has the script.
package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"plait.dev/plait"
)

const (
	large      = 3<<20 + 5
	regionSize = 8 + 2*large
	reason     = "n\u00f6"

	tag    uint64 = 0x8000_0001_0000_0000
	id     uint32 = 0x9000_0000
	word   uint64 = 0x8000_0000_ffff_ffff
	addend uint64 = 0x1_0000_0002

	keyTag, doneTag, lastTag = 1, 2, 3
)

var (
	sizes   = []int{0, 13, large}
	headers = []int{0, 7, 32 << 10}
	counts  = []int{0, 2, 4, 2048, 2049}
	cycle   = make([]byte, large+251)
	ctx     = context.Background()
)

func main() {
	for i := range cycle {
		cycle[i] = byte(i % 251)
	}
	worker := get(plait.NewWorker(nil))
	listener := get(worker.Listen("127.0.0.1:0"))
	fmt.Println("listening on", listener.Addr())
	parts := map[string]func(*plait.Endpoint){"lead": lead, "follow": follow, "wait": wait}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		part, address, _ := strings.Cut(orders.Text(), " ")
		var peer *plait.Endpoint
		if address == "-" {
			peer = get(listener.Accept(ctx))
		} else {
			peer = get(worker.Connect(ctx, address))
		}
		fmt.Println("over:", get(peer.Path()).Transport)
		parts[part](peer)
		fmt.Println("done")
	}
	must(worker.Close(ctx))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func get[T any](value T, err error) T {
	must(err)
	return value
}

func failure[T any](_ T, err error) error { return err }

func check(holds bool) {
	if !holds {
		panic("a check failed")
	}
}

func pattern(seed, length int) []byte { return cycle[seed%251:][:length] }

func isPattern(data []byte, seed, length int) bool { return bytes.Equal(data, pattern(seed, length)) }

func frames(count int) [][]byte {
	list := make([][]byte, count)
	for i := range list {
		list[i] = pattern(i, i%7)
		if i == 2 {
			list[i] = pattern(i, large)
		}
	}
	return list
}

func areFrames(list [][]byte, count int) bool {
	return slices.EqualFunc(list, frames(count), bytes.Equal)
}

// report prints the kind of an operation's failure, and gives its message.
func report(what string, err error) string {
	var failed *plait.Error
	check(errors.As(err, &failed))
	fmt.Printf("%s: %v\n", what, failed.Kind)
	return failed.Message
}

func receive(peer *plait.Endpoint, tag uint64) ([]byte, error) {
	data, _, err := peer.RecvBytes(ctx, plait.Tag(tag))
	return data, err
}

func lead(peer *plait.Endpoint) {
	for i, size := range sizes {
		must(peer.Send(ctx, tag+uint64(i), pattern(i, size)))
		must(peer.SendActive(ctx, plait.Active{
			ID: id + uint32(i), Header: pattern(10+i, headers[i]), Payload: pattern(20+i, size),
		}))
	}
	for _, count := range counts {
		must(peer.SendFrames(ctx, frames(count)...))
	}
	check(areFrames(get(peer.Call(ctx, id, frames(4)...)), 2049))
	check(report("failed call", failure(peer.Call(ctx, 0))) == reason)

	must(visit(peer).Close())
	released := visit(peer)
	readOnly := get(plait.UnpackKey(get(receive(peer, keyTag))))
	report("forbidden put", peer.Put(ctx, readOnly, 0, pattern(0, 8)))
	report("stale get", peer.Get(ctx, released, 0, make([]byte, 8)))

	for sent, piece := 0, 1; sent < large; sent, piece = sent+piece, piece*3 {
		get(peer.Write(ctx, pattern(40+sent, min(piece, large-sent))))
	}
	must(peer.Shutdown(ctx))
	check(isPattern(get(receive(peer, lastTag)), 41, large))
	report("after close", failure(receive(peer, lastTag)))
	must(peer.Close(ctx))
}

func visit(peer *plait.Endpoint) *plait.RemoteKey {
	key := get(plait.UnpackKey(get(receive(peer, keyTag))))
	got := make([]byte, large)
	must(peer.Get(ctx, key, 8, got))
	check(isPattern(got, 30, large))
	must(peer.Put(ctx, key, 8+large, pattern(31, large)))
	check(get(peer.FetchAtomic(ctx, key, 0, plait.Add(addend))) == word)
	must(peer.Flush(ctx))
	must(peer.Send(ctx, doneTag, nil))
	return key
}

func follow(peer *plait.Endpoint) {
	room := make([]byte, large)
	for i, size := range sizes {
		envelope := get(peer.Recv(ctx, plait.AnyTag(), room))
		check(envelope.Tag == tag+uint64(i) && isPattern(room[:envelope.Len], i, size))
		active := get(peer.RecvActive(ctx))
		check(active.ID == id+uint32(i) && isPattern(active.Header, 10+i, headers[i]))
		check(isPattern(active.Payload, 20+i, size))
	}
	for _, count := range counts {
		check(areFrames(get(peer.RecvFrames(ctx)), count))
	}
	request := get(peer.RecvRequest(ctx))
	check(request.Method == id && areFrames(request.Frames, 4))
	must(request.Reply(ctx, frames(2049)...))
	request = get(peer.RecvRequest(ctx))
	check(request.Method == 0 && len(request.Frames) == 0)
	request.Fail(reason)

	worker, everyRight := peer.Worker(), plait.MayRead|plait.MayWrite|plait.MayAtomic
	host(peer, get(worker.Allocate(regionSize, everyRight)))
	host(peer, get(worker.Register(make([]byte, regionSize), everyRight)))
	readOnly := get(worker.Allocate(8, plait.MayRead))
	defer readOnly.Close()
	must(peer.Send(ctx, keyTag, readOnly.Key()))

	var stream []byte
	for {
		length, err := peer.Read(ctx, room[:65521])
		if errors.Is(err, plait.ErrClosed) {
			break
		}
		stream = append(stream, room[:get(length, err)]...)
	}
	check(isPattern(stream, 40, large))
	report("after shutdown", failure(receive(peer, lastTag)))
	must(peer.Send(ctx, lastTag, pattern(41, large)))
	must(peer.Close(ctx))
}

func host(peer *plait.Endpoint, region *plait.Region) {
	first, rest := get(region.Uint64(0)), region.Bytes()[8:]
	first.Store(word)
	copy(rest, pattern(30, large))
	must(peer.Send(ctx, keyTag, region.Key()))
	get(receive(peer, doneTag))
	check(first.Load() == word+addend)
	check(isPattern(rest[:large], 30, large) && isPattern(rest[large:], 31, large))
	must(region.Close())
}

func wait(peer *plait.Endpoint) {
	tagged := peer.StartRecv(plait.Tag(lastTag), make([]byte, 8))
	stream := peer.StartRead(make([]byte, 8))
	list := peer.StartRecvFrames()
	call := peer.StartCall(0)
	fmt.Println("waiting")
	report("tagged", failure(tagged.Wait(ctx)))
	report("stream", failure(stream.Wait(ctx)))
	report("frames", failure(list.Wait(ctx)))
	report("call", failure(call.Wait(ctx)))
	report("later send", peer.Send(ctx, lastTag, nil))
	peer.Abort()
}
