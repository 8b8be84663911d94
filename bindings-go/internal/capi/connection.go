package capi

// #include "shim.h"
import "C"

import (
	"bytes"
	"unsafe"
)

func (h Handle) listener() *C.plait_listener     { return (*C.plait_listener)(h.pointer) }
func (h Handle) client() *C.plait_client         { return (*C.plait_client)(h.pointer) }
func (h Handle) connection() *C.plait_connection { return (*C.plait_connection)(h.pointer) }

// A Path is plait_path_info.
type Path struct {
	Transport, LocalAddress, PeerAddress, PassedOver, Devices string
	DirectCopy, Authenticated, Encrypted                      bool
}

func path(function func(*C.plait_path_info, **C.plait_error) C.plait_status) (Path, *Failure) {
	info := C.plait_path_info{size: C.sizeof_plait_path_info}
	why := check(func(why **C.plait_error) C.plait_status { return function(&info, why) })
	return Path{
		Transport:     C.GoString(info.transport),
		LocalAddress:  C.GoString(info.local_address),
		PeerAddress:   C.GoString(info.peer_address),
		PassedOver:    C.GoString(info.passed_over),
		Devices:       C.GoString(info.devices),
		DirectCopy:    info.direct_copy != 0,
		Authenticated: info.authenticated != 0,
		Encrypted:     info.encrypted != 0,
	}, why
}

func connection(function func(**C.plait_connection, **C.plait_error) C.plait_status) (Handle, *Failure) {
	var made *C.plait_connection
	why := check(func(why **C.plait_error) C.plait_status { return function(&made, why) })
	return Handle{unsafe.Pointer(made)}, why
}

// Listen makes a listener.
func Listen(worker Handle, address string, backlog uint32) (Handle, *Failure) {
	text, why := Text(address)
	if why != nil {
		return Handle{}, why
	}
	var listener *C.plait_listener
	options := C.plait_listen_options{size: C.sizeof_plait_listen_options, backlog: C.uint32_t(backlog)}
	why = check(func(why **C.plait_error) C.plait_status {
		return C.plait_listen(worker.worker(), chars(text), &options, &listener, why)
	})
	return Handle{unsafe.Pointer(listener)}, why
}

// ListenerAddress gives its "ip:port".
func ListenerAddress(listener Handle) string {
	return C.GoString(C.plait_listener_address(listener.listener()))
}

// CloseListener frees its address.
func CloseListener(listener Handle) {
	C.plait_listener_close(listener.listener(), nil)
}

// FreeListener frees one.
func FreeListener(listener Handle) {
	C.plait_listener_free(listener.listener())
}

// ClientPath gives the way to a client.
func ClientPath(client Handle) (Path, *Failure) {
	return path(func(info *C.plait_path_info, why **C.plait_error) C.plait_status {
		return C.plait_client_path(client.client(), info, why)
	})
}

// AcceptClient lets one in.
func AcceptClient(client, worker Handle) (Handle, *Failure) {
	return connection(func(made **C.plait_connection, why **C.plait_error) C.plait_status {
		return C.plait_client_accept(client.client(), worker.worker(), made, why)
	})
}

// RejectClient turns one away.
func RejectClient(client Handle) *Failure {
	return check(func(why **C.plait_error) C.plait_status { return C.plait_client_reject(client.client(), why) })
}

// FreeClient frees one.
func FreeClient(client Handle) {
	C.plait_client_free(client.client())
}

// ConnectWorker makes a connection by a worker's address.
func ConnectWorker(worker Handle, address []byte) (Handle, *Failure) {
	// cgo refuses an untyped pointer into an object that has pointers, as the caller's may.
	own := bytes.Clone(address)
	return connection(func(made **C.plait_connection, why **C.plait_error) C.plait_status {
		return C.plait_connect_worker(worker.worker(), unsafe.Pointer(first(own)), C.size_t(len(own)), made, why)
	})
}

// ConnectionFromID makes another handle of a completion's sender.
func ConnectionFromID(worker Handle, id uint64) (Handle, *Failure) {
	return connection(func(made **C.plait_connection, why **C.plait_error) C.plait_status {
		return C.plait_connection_from_id(worker.worker(), C.uint64_t(id), made, why)
	})
}

// ConnectionID gives the number by which completions name it.
func ConnectionID(connection Handle) uint64 {
	return uint64(C.plait_connection_id(connection.connection()))
}

// ConnectionPath gives the way to its peer.
func ConnectionPath(connection Handle) (Path, *Failure) {
	return path(func(info *C.plait_path_info, why **C.plait_error) C.plait_status {
		return C.plait_connection_path(connection.connection(), info, why)
	})
}

// Abort closes a connection by force.
func Abort(connection Handle) {
	C.plait_abort(connection.connection(), nil)
}

// FreeConnection frees one.
func FreeConnection(connection Handle) {
	C.plait_connection_free(connection.connection())
}
