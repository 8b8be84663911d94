package plait_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"
)

type echoService struct {
	pb.UnimplementedTestServiceServer
}

func (echoService) UnaryCall(_ context.Context, in *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: in.Payload}, nil
}

func (echoService) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		in, err := stream.Recv()
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: in.Payload})
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func init() {
	roles["grpc"] = func(way string) {
		server := grpc.NewServer()
		pb.RegisterTestServiceServer(server, echoService{})
		ok(server.Serve(listen(way)))
	}
}

// grpcClient calls dialed with each connection that it makes.
func grpcClient(t testing.TB, way, address string, dialed func(net.Conn)) pb.TestServiceClient {
	dialer := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dial(ctx, way, address)
		if err == nil {
			dialed(conn)
		}
		return conn, err
	})
	client := must(grpc.NewClient("passthrough:"+address, dialer, grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { client.Close() })
	return pb.NewTestServiceClient(client)
}

func TestGRPC(t *testing.T) {
	onEach(t, func(t *testing.T, transport string) {
		server, taken := spawn(t, "grpc", "plait"), make(chan string, 1)
		client := grpcClient(t, "plait", server.address, func(conn net.Conn) { taken <- transportOf(conn) })
		var callers sync.WaitGroup
		for caller := 0; caller < 16; caller++ {
			callers.Add(1)
			go func(caller int) {
				defer callers.Done()
				for _, size := range []int{0, 9, caller << 16, 1000} {
					body := bytes.Repeat([]byte{byte(caller), 1, 2}, size)
					reply := must(client.UnaryCall(ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: body}}))
					if !bytes.Equal(reply.Payload.Body, body) {
						t.Errorf("caller %d got another body of %d bytes", caller, size)
					}
				}
			}(caller)
		}
		callers.Wait()
		equal(t, <-taken, transport)

		stream := must(client.FullDuplexCall(ctx))
		for round := 0; round < 100; round++ {
			ok(stream.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: []byte{byte(round)}}}))
			equal(t, must(stream.Recv()).Payload.Body[0], byte(round))
		}
		ok(server.Process.Kill())
		_, err := stream.Recv()
		equal(t, status.Code(err), codes.Unavailable)
	})
}
