// Package plait moves tagged messages, active messages and byte streams between processes, and reads
// and writes their memory, over shared memory, RDMA and TCP. It picks the transport by itself.
//
// [Listen] and [Dial] stand in for those of package net. For all else, make a [Worker], and from it an
// [Endpoint] for each peer.
//
// # Operations
//
// An operation blocks its goroutine until it is over, and any number of goroutines may use one worker or
// endpoint at once. Those whose names begin with Start do not block, and give a [Pending].
//
// Slices are sent from, and received into, where they lie. Leave them alone until the operation is over.
// A large send is over only when the peer has received it. Slices are host memory; [Memory] names a GPU's.
//
// A context ends an operation until its message has been matched. The operation then has had no effect,
// unless it tells how many bytes it moved, or is a call or one-sided. After the match it completes whole
// or its endpoint fails, whatever the context says; [Endpoint.Abort] is the way out if the peer is stopped.
//
// # Growth
//
// Later versions may add fields to structs, so write their literals with keys.
//
// # Errors
//
// Failures are of type [*Error]. Test them with [errors.Is] against a [Kind], such as [ErrPeerLost].
package plait

import "plait.dev/plait/internal/capi"

//go:generate ./build

// Version gives that of the library, such as "0.1.0".
func Version() string {
	return capi.Version()
}
