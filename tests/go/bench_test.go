package plait_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"runtime"
	"sync"
	"testing"

	pb "google.golang.org/grpc/interop/grpc_testing"
	"plait.dev/plait"
)

// A link carries messages whose size both sides know.
type link struct {
	send, recv func([]byte)
}

// The ways: plait's tagged messages, its net.Conn, and Go's own two sockets.
var ways = []string{"tags", "plait", "tcp", "unix"}

func carrier(way string) string {
	if way == "tags" {
		return "plait"
	}
	return way
}

func linkOf(way string, conn net.Conn) link {
	if way == "tags" {
		e := conn.(*plait.Conn).Endpoint()
		return link{
			send: func(data []byte) { ok(e.Send(ctx, 1, data)) },
			recv: func(room []byte) { must(e.Recv(ctx, plait.Tag(1), room)) },
		}
	}
	return link{
		send: func(data []byte) { must(conn.Write(data)) },
		recv: func(room []byte) { must(io.ReadFull(conn, room)) },
	}
}

// An order tells the child to take count messages of a size, and to answer each or only the last.
type order struct{ Size, Count, AnswersEach int64 }

func init() {
	roles["sink"] = func(way string) {
		conn := must(listen(carrier(way)).Accept())
		defer conn.Close()
		link := linkOf(way, conn)
		for next := (order{}); binary.Read(conn, binary.LittleEndian, &next) == nil; {
			room := make([]byte, next.Size)
			for left := next.Count; left > 0; left-- {
				link.recv(room)
				if next.AnswersEach == 1 || left == 1 {
					link.send(room[:8])
				}
			}
		}
	}
	roles["http"] = func(way string) {
		ok(http.Serve(listen(way), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "hello") })))
	}
}

func exchange(b *testing.B, size int, answersEach int64) {
	for _, way := range ways {
		b.Run(way, func(b *testing.B) {
			conn := connect(b, carrier(way), spawn(b, "sink", way).address)
			if carrier(way) == "plait" {
				equal(b, transportOf(conn), "shm")
			}
			link, data, answer := linkOf(way, conn), make([]byte, size), make([]byte, 8)
			for index := range data {
				data[index] = byte(index)
			}
			b.ReportAllocs()
			b.SetBytes(int64(size))
			// The first pass warms up.
			for _, count := range []int{b.N/10 + 1, b.N} {
				ok(binary.Write(conn, binary.LittleEndian, order{int64(size), int64(count), answersEach}))
				b.ResetTimer()
				for left := count; left > 0; left-- {
					link.send(data)
					if answersEach == 1 || left == 1 {
						link.recv(answer)
					}
				}
			}
			b.StopTimer()
		})
	}
}

func BenchmarkRoundTrip(b *testing.B) { exchange(b, 8, 1) }
func BenchmarkSmallSend(b *testing.B) { exchange(b, 8, 0) }
func BenchmarkBandwidth(b *testing.B) { exchange(b, 1<<20, 0) }

// crowd is how many goroutines for each processor make requests at once.
const crowd = 32

// requests times small requests from one goroutine, or from many.
func requests(b *testing.B, role string, isCrowded bool, client func(b *testing.B, way, address string) func()) {
	for _, way := range []string{"plait", "tcp"} {
		b.Run(way, func(b *testing.B) {
			request := client(b, way, spawn(b, role, way).address)
			// The first requests make the connections.
			var warmers sync.WaitGroup
			for count := 0; count == 0 || isCrowded && count < crowd*runtime.GOMAXPROCS(0); count++ {
				warmers.Add(1)
				go func() {
					defer warmers.Done()
					for left := 100; left > 0; left-- {
						request()
					}
				}()
			}
			warmers.Wait()
			b.ResetTimer()
			defer b.StopTimer()
			if isCrowded {
				b.SetParallelism(crowd)
				b.RunParallel(func(more *testing.PB) {
					for more.Next() {
						request()
					}
				})
				return
			}
			for left := b.N; left > 0; left-- {
				request()
			}
		})
	}
}

func httpGet(b *testing.B, way, address string) func() {
	client := http.Client{Transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, way, address) },
		MaxIdleConnsPerHost: 1 << 16,
	}}
	b.Cleanup(client.CloseIdleConnections)
	return func() {
		response := must(client.Get("http://" + address))
		must(io.Copy(io.Discard, response.Body))
		response.Body.Close()
	}
}

func grpcCall(b *testing.B, way, address string) func() {
	client := grpcClient(b, way, address, func(net.Conn) {})
	return func() { must(client.UnaryCall(ctx, &pb.SimpleRequest{})) }
}

func BenchmarkHTTP(b *testing.B)      { requests(b, "http", false, httpGet) }
func BenchmarkHTTPCrowd(b *testing.B) { requests(b, "http", true, httpGet) }
func BenchmarkGRPC(b *testing.B)      { requests(b, "grpc", false, grpcCall) }
func BenchmarkGRPCCrowd(b *testing.B) { requests(b, "grpc", true, grpcCall) }
